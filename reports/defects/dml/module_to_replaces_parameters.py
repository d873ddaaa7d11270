"""`Module.to` makes new parameters, so tied weights come apart and an earlier optimizer trains nothing."""

import torch
import torch_directml

device = torch_directml.device()
layer = torch.nn.Linear(2, 2)
before = layer.weight
assert layer.to(device).weight is before
