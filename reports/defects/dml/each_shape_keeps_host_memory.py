"""Each new batch size takes some 20 KB of host memory for good."""

import psutil
import torch
import torch_directml

device = torch_directml.device()
weight, sizes = torch.ones(4, 4).to(device), []
for step in range(3000):
    torch.nn.functional.linear(torch.ones(2 + step * 1009 % 3001, 4).to(device), weight).cpu()
    sizes.append(psutil.Process().memory_info().vms)
assert sizes[-1] - sizes[2000] < 8_000_000, f"{(sizes[-1] - sizes[2000]) / 1000:.0f} bytes a step"
