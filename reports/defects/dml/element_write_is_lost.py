"""`x[1, 0] = 2` leaves the element as it was."""

import torch
import torch_directml

device = torch_directml.device()
x = torch.zeros(3, 5).to(device)
x[1, 0] = 2
assert x.cpu()[1, 0] == 2, x.cpu()
