"""`add` with `alpha` is a rounding step off for small whole numbers, whose sum float32 holds exactly."""

import torch
import torch_directml

device = torch_directml.device()
x, y = torch.cartesian_prod(torch.arange(-9.0, 10), torch.arange(-9.0, 10)).T.contiguous()
torch.testing.assert_close(torch.add(x.to(device), y.to(device), alpha=-3).cpu(), x - 3 * y, rtol=0, atol=0)
