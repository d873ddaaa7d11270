"""`torch.manual_seed` does not reach the device."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

draws = []
for _ in range(2):
    torch.manual_seed(1)
    draws.append(torch.rand(8, device="xla").cpu())
assert torch.equal(*draws)
