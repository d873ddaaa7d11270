"""After `resize_`, a slice of the tensor cannot be read."""

import torch
import torch_directml

device = torch_directml.device()
values = torch.arange(24.0)
torch.testing.assert_close(values.to(device).resize_(5000)[:24].cpu(), values)
