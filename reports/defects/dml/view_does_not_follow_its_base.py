"""A view with an offset and gaps keeps its old values when its base changes."""

import torch
import torch_directml

device = torch_directml.device()
base = torch.ones(4, 6).to(device)
view = base[1:, 1::2]
view.clone()
base.mul_(2)
torch.testing.assert_close(view.cpu(), torch.full((3, 3), 2.0))
