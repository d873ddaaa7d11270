"""`torch.eye` raises or comes back empty, and later calls raise "resource deadlock would occur"."""

import torch
import torch_directml

device = torch_directml.device()
torch.testing.assert_close(torch.eye(3, device=device).cpu(), torch.eye(3))
