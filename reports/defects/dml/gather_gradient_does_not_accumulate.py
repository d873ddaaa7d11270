"""The gradient of `gather` counts a repeated index once."""

import torch
import torch_directml

device = torch_directml.device()
x = torch.ones(1, 3).to(device).requires_grad_()
x.gather(1, torch.tensor([[1, 1, 1]]).to(device)).sum().backward()
torch.testing.assert_close(x.grad.cpu(), torch.tensor([[0.0, 3.0, 0.0]]))
