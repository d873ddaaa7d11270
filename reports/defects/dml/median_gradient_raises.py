"""The backward pass of `median` along a dimension raises."""

import torch
import torch_directml

device = torch_directml.device()
x = torch.randn(5, 7).to(device).requires_grad_()
x.median(1).values.sum().backward()
