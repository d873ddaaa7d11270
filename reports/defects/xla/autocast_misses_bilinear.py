"""Under autocast, a bilinear layer raises for the reduced output of the layer before it."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

linear, bilinear = torch.nn.Linear(8, 8).to("xla"), torch.nn.Bilinear(8, 8, 4).to("xla")
with torch.autocast("xla", torch.bfloat16):
    hidden = linear(torch.randn(2, 8).to("xla"))
    bilinear(hidden, hidden).cpu()
