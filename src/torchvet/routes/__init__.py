"""Workarounds: other routes for the calls that meet a defect of the device."""
