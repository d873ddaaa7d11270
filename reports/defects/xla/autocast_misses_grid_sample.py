"""Under autocast, `grid_sample` raises for a reduced image and a float32 grid."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

image, grid = torch.randn(1, 2, 4, 4).bfloat16().to("xla"), torch.rand(1, 3, 3, 2).to("xla")
with torch.autocast("xla", torch.bfloat16):
    torch.nn.functional.grid_sample(image, grid, align_corners=False).cpu()
