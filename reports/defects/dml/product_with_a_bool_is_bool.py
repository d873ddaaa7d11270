"""A float tensor times a bool tensor has the dtype bool."""

import torch
import torch_directml

device = torch_directml.device()
product = torch.tensor([2.5, 3.0]).to(device) * torch.tensor([True, False]).to(device)
assert product.dtype == torch.float32, product.dtype
