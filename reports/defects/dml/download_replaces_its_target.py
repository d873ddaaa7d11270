"""`copy_` to the CPU gives its target new memory, of the source's dtype and shape. A view's base is not written."""

import torch
import torch_directml

device = torch_directml.device()
base = torch.zeros(4)
base[:2].copy_(torch.ones(2).to(device))
torch.testing.assert_close(base, torch.tensor([1.0, 1.0, 0.0, 0.0]))
