"""`scatter_add_` raises if the index has more rows than the target."""

import torch
import torch_directml

device = torch_directml.device()
index, values = torch.randint(5, (1031, 3)), torch.ones(1031, 3)
actual = torch.zeros(5, 3).to(device).scatter_add_(0, index.to(device), values.to(device)).cpu()
torch.testing.assert_close(actual, torch.zeros(5, 3).scatter_add_(0, index, values))
