"""A transposed tensor is a copy, which keeps its values when the base changes."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
base = torch.ones(2, 3).to("jax")
view = base.transpose(0, 1)
base.mul_(2)
assert view.cpu().sum().item() == 12
