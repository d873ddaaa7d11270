"""The backward pass of a layer norm without weights raises."""

import torch
import torch_directml
from torch.nn import functional

device = torch_directml.device()
x = torch.randn(5, 17).to(device).requires_grad_()
functional.layer_norm(x, (17,)).square().sum().backward()
