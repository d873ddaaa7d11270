"""An in-place operator that falls back to the CPU does not reach the base of a view."""

import torch
import torch_directml

device = torch_directml.device()
base = torch.full((5, 7), 0.5).to(device)
base[1:, ::2].erfinv_()
assert base.cpu()[1, 0] != 0.5
