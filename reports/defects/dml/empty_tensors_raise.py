"""Products and `cat` raise for a tensor without elements, and its sum is whatever the memory held."""

import torch
import torch_directml

device = torch_directml.device()
print((torch.zeros(0, 5).to(device) @ torch.ones(5, 5).to(device)).cpu().shape)
