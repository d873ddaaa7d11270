"""`exponential_` in half precision gives draws that are infinite."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

draws = torch.ones(2**21, dtype=torch.bfloat16).to("xla").exponential_().cpu()
assert bool(((draws > 0) & draws.isfinite()).all()), draws.aminmax()
