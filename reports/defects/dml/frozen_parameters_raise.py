"""The backward pass of some layers raises if only a part of input, weight and bias needs a gradient."""

import torch
import torch_directml

device = torch_directml.device()
for layer in (torch.nn.Conv2d(6, 8, 3), torch.nn.BatchNorm2d(6), torch.nn.LayerNorm(6)):
    for frozen in ("weight", "bias"):
        getattr(layer.to(device).requires_grad_(), frozen).requires_grad_(False)
        layer(torch.randn(2, 6, 5, 6).to(device)).square().sum().backward()
