"""With torchax enabled, `randperm` without a device gives a JAX tensor, and a CPU module cannot be deep-copied."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
assert torch.randperm(4).device.type == "cpu"
