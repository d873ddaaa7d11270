"""`copy_` between the host and the device gives the target its source's shape."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

target = torch.zeros(3, 4).to("xla").copy_(torch.ones(4)).cpu()
assert target.shape == (3, 4), target.shape
