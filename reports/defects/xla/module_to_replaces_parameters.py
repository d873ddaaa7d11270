"""Module.to makes new parameters, which unties shared weights and strands an earlier optimizer."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
weight = net[1].weight = net[0].weight
net.to("xla")
assert net[0].weight is net[1].weight is weight
