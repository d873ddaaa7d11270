"""`copy_` from the CPU takes the source's elements as they come: it neither broadcasts nor checks the shapes."""

import torch
import torch_directml

device = torch_directml.device()
row = torch.tensor([1.0, 2.0])
torch.testing.assert_close(torch.zeros(3, 2).to(device).copy_(row).cpu(), row.expand(3, 2))
