"""Forward-mode differentiation ends the process with a segmentation fault."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()
device = torch.device("lazy:0")
torch.func.jvp(torch.tanh, (torch.ones(3).to(device),), (torch.ones(3).to(device),))
