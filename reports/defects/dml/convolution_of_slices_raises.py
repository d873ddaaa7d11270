"""A 1-D convolution of slices raises on the way to its gradient."""

import torch
import torch_directml

device = torch_directml.device()
base = torch.ones(12, 8).to(device).requires_grad_()
torch.nn.functional.conv1d(base[None, :2], base[None, 2:4, :3]).square().sum().backward()
