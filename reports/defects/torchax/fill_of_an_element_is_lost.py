"""`fill_` on an element does not reach the tensor."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
x = torch.zeros(3).to("jax")
x[1].fill_(2)
assert x.cpu().sum().item() == 2
