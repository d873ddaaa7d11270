"""Under float16 autocast, RReLU in training mode raises for the output of the layer before it."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.RReLU()).to("xla")
with torch.autocast("xla", torch.float16):
    net(torch.randn(2, 8).to("xla")).cpu()
