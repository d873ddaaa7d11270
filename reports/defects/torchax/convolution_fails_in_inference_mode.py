"""A convolution raises in inference mode."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
layer = torch.nn.Conv2d(3, 8, 3, padding=1, bias=False).to("jax")
with torch.inference_mode():
    layer(torch.ones(1, 3, 8, 8).to("jax"))
