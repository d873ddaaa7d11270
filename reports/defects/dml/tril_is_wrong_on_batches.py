"""`tril` with a diagonal is wrong for a batch of matrices."""

import torch
import torch_directml

device = torch_directml.device()
values = torch.arange(1.0, 106).view(3, 5, 7)
torch.testing.assert_close(values.to(device).tril(-1).cpu(), values.tril(-1))
