"""A `LazyLinear` that was moved to the device raises at its first call."""

import torch
import torch_directml

device = torch_directml.device()
torch.nn.LazyLinear(3).to(device)(torch.ones(2, 5).to(device))
