"""Module.to makes new parameters, which unties shared weights and strands an earlier optimizer."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

net = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
weight = net[1].weight = net[0].weight
net.to("lazy")
assert net[0].weight is net[1].weight is weight
