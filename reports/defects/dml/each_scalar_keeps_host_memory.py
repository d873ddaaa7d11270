"""Each new value of a scalar argument takes some 30 KB of host memory for good."""

import psutil
import torch
import torch_directml

device = torch_directml.device()
x, sizes = torch.ones(2, 4).to(device), []
for step in range(3000):
    (torch.add(x, x, alpha=1 + step / 3001) * (2 + step / 3001)).cpu()
    sizes.append(psutil.Process().memory_info().vms)
assert sizes[-1] - sizes[2000] < 16_000_000, f"{(sizes[-1] - sizes[2000]) / 1000:.0f} bytes a step"
