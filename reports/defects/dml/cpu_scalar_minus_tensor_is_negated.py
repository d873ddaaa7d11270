"""A scalar tensor on the CPU minus a device tensor has the wrong sign."""

import torch
import torch_directml

device = torch_directml.device()
difference = torch.tensor(2.0) - torch.tensor([5.0, 7.0]).to(device)
torch.testing.assert_close(difference.cpu(), torch.tensor([-3.0, -5.0]))
