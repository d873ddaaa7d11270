"""Moving a module to the CPU ends the process if a parameter is a part of a split."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

module = torch.nn.Module()
module.held = torch.nn.Parameter(torch.ones(6, 9).to("lazy").split(3, 1)[1].detach())
module.to("cpu")
