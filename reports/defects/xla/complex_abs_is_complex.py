"""The magnitude of a complex tensor comes back with a complex dtype."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

magnitude = torch.tensor([3 + 4j]).to("xla").abs().cpu()
assert magnitude.dtype == torch.float32, magnitude
