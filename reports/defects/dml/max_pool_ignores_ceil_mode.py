"""`max_pool2d` ignores `ceil_mode`."""

import torch
import torch_directml
from torch.nn import functional

device = torch_directml.device()
assert functional.max_pool2d(torch.ones(1, 1, 5, 5).to(device), 2, ceil_mode=True).shape[-1] == 3
