"""`sort` and `topk` do not rank NaN above all numbers."""

import torch
import torch_directml

device = torch_directml.device()
values = torch.tensor([2, torch.nan, -torch.inf, 0, torch.inf, -3, torch.nan, 1, -1])
torch.testing.assert_close(values.to(device).sort().values.cpu(), values.sort().values, equal_nan=True)
