"""Bilinear interpolation to a given size is wrong."""

import torch
import torch_directml
from torch.nn import functional

device = torch_directml.device()
x = torch.randn(2, 3, 4, 5)
actual, expected = (functional.interpolate(one, size=(7, 9), mode="bilinear").cpu() for one in (x.to(device), x))
torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
