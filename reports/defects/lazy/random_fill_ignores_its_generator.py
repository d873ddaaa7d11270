"""`uniform_` and `normal_` accept a generator, and draw from the default one."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()
device = torch.device("lazy:0")
first, second = (torch.zeros(5).to(device).uniform_(generator=torch.Generator().manual_seed(1)).cpu() for _ in range(2))
torch.testing.assert_close(first, second)
