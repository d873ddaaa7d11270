"""int64 is narrowed to int32 without a word, unless JAX's 64-bit mode is on."""

import os

os.environ.setdefault("ENABLE_RUNTIME_UPTIME_TELEMETRY", "0")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import torch
import torchax

torchax.enable_globally()
assert torch.tensor([2**40]).to("jax").cpu().item() == 2**40
