"""`ones_like` of a device tensor raises for `device="cpu"`."""

import torch
import torch_directml

device = torch_directml.device()
torch.ones_like(torch.ones(3).to(device), device="cpu")
