"""`to(device, copy=True)` returns the tensor itself."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
source = torch.ones(2).to("jax")
assert source.to(source.device, copy=True) is not source
