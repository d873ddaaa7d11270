"""A 3-D convolution raises "input must be 4-dimensional", which does not say that it is unsupported."""

import torch
import torch_directml

device = torch_directml.device()
torch.nn.functional.conv3d(torch.randn(1, 2, 4, 8, 8).half().to(device), torch.randn(2, 2, 3, 3, 3).half().to(device))
