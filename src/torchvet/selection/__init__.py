"""Rules from results, and choosing a device by them.

`select_device` runs at the start of users' programs, so what it imports on its usual path must be light:
pydantic, psutil and the supervisor load only where devices are probed or a model is measured.
"""
