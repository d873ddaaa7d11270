"""Subtracting one uint8 tensor from another returns the first."""

import torch
import torch_directml

device = torch_directml.device()
x, y = torch.tensor([252, 9], dtype=torch.uint8), torch.tensor([3, 1], dtype=torch.uint8)
torch.testing.assert_close((x.to(device) - y.to(device)).cpu(), x - y)
