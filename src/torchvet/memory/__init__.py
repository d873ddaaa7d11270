"""Readings of memory, and the one rule for a leak."""
