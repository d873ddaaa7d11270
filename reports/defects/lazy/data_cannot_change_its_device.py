"""Assigning a CPU tensor to a parameter's `data` raises, so the parameter cannot be offloaded."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()
device = torch.device("lazy:0")
weight = torch.nn.Parameter(torch.ones(3).to(device))
weight.data = weight.data.cpu()
