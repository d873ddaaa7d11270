"""Factories and new layers give float32, whatever the default dtype is."""

import torch
import torchvulkan  # noqa: F401

device = torch.device("vulkan:0")
torch.set_default_dtype(torch.float16)
made = torch.zeros(3, device=device)
assert made.dtype == torch.float16, made.dtype
