"""Floor division of integers goes through float32."""

import torch
import torch_directml

device = torch_directml.device()
x, y = torch.tensor([2**31 - 4], dtype=torch.int32), torch.tensor([3], dtype=torch.int32)
torch.testing.assert_close((x.to(device) // y.to(device)).cpu(), x // y)
