"""`copy_` between device tensors repeats a row along the wrong dimension."""

import torch
import torch_directml

device = torch_directml.device()
row = torch.tensor([1.0, 2.0, 3.0, 4.0])
torch.testing.assert_close(torch.zeros(3, 4).to(device).copy_(row.to(device)).cpu(), row.expand(3, 4))
