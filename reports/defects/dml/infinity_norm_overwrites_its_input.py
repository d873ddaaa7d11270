"""The infinity norm leaves absolute values in its input, so clipping by it makes every gradient positive."""

import torch
import torch_directml

device = torch_directml.device()
values = torch.tensor([[1.0, -5.0], [2.0, 0.5]])
moved = values.to(device)
torch.linalg.vector_norm(moved, torch.inf)
torch.testing.assert_close(moved.cpu(), values)
