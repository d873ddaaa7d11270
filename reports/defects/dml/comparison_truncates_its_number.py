"""An integer tensor is compared with 2.5 as if that were 2."""

import torch
import torch_directml

device = torch_directml.device()
assert (torch.tensor([2]).to(device) < 2.5).cpu().item()
