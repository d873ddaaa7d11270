"""A sum of no terms is whatever the memory held."""

import torch
import torch_directml

device = torch_directml.device()
for _ in range(20):
    (torch.ones(5).to(device) * 7).cpu()
    empty = torch.ones(5, 0).to(device)
    torch.testing.assert_close(torch.linalg.vecdot(empty, empty, dim=1).cpu(), torch.zeros(5))
