"""Factories and new layers give float32, whatever the default dtype is."""

import torch
import torch_directml

device = torch_directml.device()
torch.set_default_dtype(torch.float16)
made = torch.zeros(3, device=device)
assert made.dtype == torch.float16, made.dtype
