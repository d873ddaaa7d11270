import os

import torch
from stand_in import register

# The native call leaves the C string's terminator in the name.
NAMES = ["Intel(R) UHD Graphics 770\0", "AMD Radeon RX 6800\0", "NVIDIA GeForce GTX 1060\0"]
_module = register("privateuseone", "dml", len(NAMES))


def device_count():
    return len(NAMES)


def device_name(device_id):
    return NAMES[device_id] if 0 <= device_id < len(NAMES) else ""


def default_device():
    return 1


def device(device_id=None):
    if device_id is not None and not 0 <= device_id < len(NAMES):
        raise Exception(f"no device {device_id}")
    if str(device_id) == os.environ.get("STAND_IN_BROKEN_DEVICE"):
        os.abort()
    return torch.device("privateuseone", default_device() if device_id is None else device_id)


def has_float64_support(device_id=1):
    return device_id == 2


for _name in ("current_device", "set_device", "get_device_name", "get_device_properties", "is_bf16_supported"):
    delattr(_module, _name)
for _function in (device_count, device_name, default_device, device, has_float64_support):
    setattr(_module, _function.__name__, _function)
# The real package lists float16 for autocast, and its switches do nothing.
_module.is_autocast_enabled = lambda: False
_module.get_autocast_dtype = lambda: torch.float16
_module.set_autocast_enabled = _module.set_autocast_dtype = lambda value: None
_module.gpu_memory = gpu_memory = lambda device_id=1, mb_per_tile=1: []
# It needs torch 2.4.1, which has no generic way to select a device.
torch.accelerator.set_device_index = lambda index: None
