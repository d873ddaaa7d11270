"""`cdist` or its backward pass raises an error without a message."""

import torch
import torch_directml

device = torch_directml.device()
left, right = (torch.randn(2, rows, 64).to(device).requires_grad_() for rows in (8, 12))
torch.cdist(left, right).sum().backward()
