"""A float16 mean is infinite when the sum of its terms is beyond float16."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

mean = torch.full((4096,), 64.0).half().to("xla").mean().item()
assert mean == 64, mean
