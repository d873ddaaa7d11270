"""The infinity norm is wrong, so clipping by it can turn gradients round."""

import torch
import torch_directml

device = torch_directml.device()
values = torch.tensor([[1.0, -5.0], [2.0, 0.5]])
torch.testing.assert_close(torch.linalg.vector_norm(values.to(device), torch.inf).cpu(), torch.tensor(5.0))
