"""A write through a slice that was then permuted does not reach the base."""

import torch
import torch_directml

device = torch_directml.device()
base = torch.zeros(4, 5, 6).to(device)
base[1:].permute(2, 0, 1).fill_(1)
assert base.cpu().sum() == 90, base.cpu().sum()
