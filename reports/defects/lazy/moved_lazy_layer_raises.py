"""A `LazyLinear` that was moved to the device raises at its first call."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()
device = torch.device("lazy:0")
torch.nn.LazyLinear(3).to(device)(torch.ones(2, 5).to(device))
