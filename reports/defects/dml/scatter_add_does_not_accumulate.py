"""`scatter_add` counts a repeated index once."""

import torch
import torch_directml

device = torch_directml.device()
places = torch.zeros(4, 2, dtype=torch.int64)
summed = torch.zeros(4, 2).to(device).scatter_add(0, places.to(device), torch.ones(4, 2).to(device))
torch.testing.assert_close(summed.cpu(), torch.zeros(4, 2).scatter_add(0, places, torch.ones(4, 2)))
