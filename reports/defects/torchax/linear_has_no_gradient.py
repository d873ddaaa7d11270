"""The result of a linear layer is cut off from autograd."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
torch.nn.Linear(2, 1).to("jax")(torch.ones(1, 2).to("jax")).backward()
