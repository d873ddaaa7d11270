"""A `LazyLinear` that was moved to the device raises at its first call."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

device = torch.device("xla:0")
torch.nn.LazyLinear(3).to(device)(torch.ones(2, 5).to(device))
