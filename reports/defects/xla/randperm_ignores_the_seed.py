"""`randperm` follows neither torch's seed nor torch_xla's."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla

draws = []
for _ in range(2):
    torch.manual_seed(1)
    torch_xla.manual_seed(1)
    draws.append(torch.randperm(50, device="xla").cpu())
assert torch.equal(*draws)
