"""`torch.save` and `deepcopy` raise for a device tensor."""

import io
import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()

torch.save(torch.ones(2).to("jax"), io.BytesIO())
