"""Adding two bool tensors gives 2 where both are true."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
mask = torch.tensor([True]).to("jax")
assert (mask + mask).float().cpu().item() == 1
