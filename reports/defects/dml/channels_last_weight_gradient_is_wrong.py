"""The gradient of a convolution's channels-last weight has its elements in the wrong order."""

import torch
import torch_directml
from torch.nn import functional

device = torch_directml.device()
x, start = torch.randn(2, 6, 6, 8), torch.randn(8, 6, 3, 3).contiguous(memory_format=torch.channels_last)
weights = [start.clone().to(place).requires_grad_() for place in (device, "cpu")]
for weight in weights:
    functional.conv2d(x.to(weight.device), weight).square().sum().backward()
torch.testing.assert_close(weights[0].grad.cpu(), weights[1].grad, rtol=1e-2, atol=1e-1)
