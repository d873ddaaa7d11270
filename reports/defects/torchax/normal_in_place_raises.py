"""`normal_` with a mean and a deviation raises."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
torch.zeros(4).to("jax").normal_(2, 3)
