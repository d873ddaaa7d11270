"""`maximum` raises when it is given `out=`, as Adam with `amsgrad` does."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
x = torch.ones(2).to("jax")
torch.maximum(x, x, out=x)
