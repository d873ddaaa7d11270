"""Many views, such as a column or a chunk, keep their old values when the base changes."""

import torch
import torch_directml

device = torch_directml.device()
base = torch.ones(4, 5, 6).to(device)
view = base[:, :, 2]
base.mul_(2)
torch.testing.assert_close(view.cpu(), torch.full((4, 5), 2.0))
