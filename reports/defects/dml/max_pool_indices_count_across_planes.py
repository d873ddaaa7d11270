"""The indices of max pooling count through the whole tensor, not through each plane, so unpooling goes wrong."""

import torch
import torch_directml

device = torch_directml.device()
x = torch.randn(3, 4, 8, 8)
indices = [torch.nn.functional.max_pool2d(one, 2, return_indices=True)[1].cpu().long() for one in (x.to(device), x)]
torch.testing.assert_close(*indices)
