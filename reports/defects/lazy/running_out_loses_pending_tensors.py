"""After running out of memory, a tensor that was not yet computed cannot be read."""

from contextlib import suppress

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()
device = torch.device("lazy:0")
pending = torch.ones(3).to(device) * 2
huge = torch.ones(2**24, 1, device=device) + torch.ones(1, 2**24, device=device)
with suppress(RuntimeError):
    torch._lazy.mark_step(wait=True)
del huge
with suppress(RuntimeError):  # the error comes a second time
    torch._lazy.mark_step(wait=True)
assert pending.tolist() == [2, 2, 2]
