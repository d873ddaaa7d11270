"""Broadcasting over six dimensions aborts the process."""

import torch
import torch_directml

device = torch_directml.device()
x, y = torch.ones(2, 1, 3, 1, 2, 3).to(device), torch.ones(2, 1, 4, 1, 1).to(device)
print((x - y).cpu().shape)
