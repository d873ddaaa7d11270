"""After running out of memory, a tensor that was not yet computed cannot be read."""

import os
from contextlib import suppress

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla

device = torch.device("xla:0")
pending = torch.ones(3).to(device) * 2
huge = torch.ones(2**24, 1, device=device) + torch.ones(1, 2**24, device=device)
with suppress(RuntimeError):
    torch_xla.sync(wait=True)
del huge
with suppress(RuntimeError):  # the error comes a second time
    torch_xla.sync(wait=True)
assert pending.tolist() == [2, 2, 2]
