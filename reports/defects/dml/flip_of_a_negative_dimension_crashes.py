"""`flip` of a dimension that is counted from the end ends the process with an access violation."""

import torch
import torch_directml

device = torch_directml.device()
for _ in range(20):
    torch.randn(3, 8, 16).to(device).flip(-1).cpu()
