"""A non-blocking download ends the process with an access violation."""

import torch
import torch_directml

device = torch_directml.device()
for _ in range(200):
    torch.randn(64, 64).to(device).to("cpu", non_blocking=True)
