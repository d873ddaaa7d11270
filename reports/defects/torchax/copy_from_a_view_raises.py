"""`copy_` raises if its source is a slice, or its target is on the CPU."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
torch.zeros(2, 3).to("jax").copy_(torch.ones(4, 3).to("jax")[1:3])
