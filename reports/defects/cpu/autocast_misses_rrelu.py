"""Under float16 autocast, RReLU in training mode raises for the output of the layer before it."""

import torch

net = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.RReLU())
with torch.autocast("cpu", torch.float16):
    net(torch.randn(2, 8))
