"""PReLU with a weight for each channel raises for a 2-D input."""

import torch
import torch_directml

device = torch_directml.device()
x = torch.randn(9, 8).to(device).requires_grad_()
torch.nn.PReLU(8).to(device)(x).sum().backward()
