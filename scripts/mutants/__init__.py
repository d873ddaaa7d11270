"""Faults that are made mechanically: an operator, one or two conditions on its arguments, and an effect."""
