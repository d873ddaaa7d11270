"""`masked_fill_` on a view does not reach the base."""

import torch
import torch_directml

device = torch_directml.device()
base = torch.zeros(4, 2).to(device)
base[1:3].masked_fill_(torch.ones(2, 2, dtype=torch.bool).to(device), 9)
assert base.cpu().sum() == 36, base.cpu()
