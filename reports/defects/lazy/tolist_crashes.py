"""On torch 2.4, `tolist` of a part of a split ends the process with a segmentation fault."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

print(torch.ones(6, 9).to("lazy").split(3, 1)[1].tolist())
