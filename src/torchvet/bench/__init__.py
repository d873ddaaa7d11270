"""Timing a device against the CPU."""
