"""What the stand-ins for vendor packages share. Each is shaped after its vendor's published API."""

from types import SimpleNamespace

import torch

from torchvet.sim import internals, profiles


def register(device_type, profile, count=2):
    """Put the simulated device into torch under a vendor's name, and return its module."""
    internals.DEVICE_TYPE = device_type
    from torchvet.sim import devices

    devices.COUNT = count
    from torchvet.sim import install

    install.install(profiles.find(profile))
    return getattr(torch, device_type)


def register_cuda_like(device_type):
    """A device that rounds like TF32, with a scaler whose first argument is the scale, not the device."""
    module = register(device_type, "gpu")

    def scaler(init_scale=2.0**16, **options):
        return torch.amp.GradScaler(device_type, init_scale, **options)

    module.amp = SimpleNamespace(GradScaler=scaler)
    module.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16, torch.float32]
    return module
