"""The one judge of a device's answers, and its policies for a call, a step and a course of training."""
