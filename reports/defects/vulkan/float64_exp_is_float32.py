"""`exp` of a float64 tensor is only as accurate as float32."""

import torch
import torchvulkan  # noqa: F401

x = torch.tensor([0.7, 1.1], dtype=torch.float64)
torch.testing.assert_close(x.to("vulkan").exp().cpu(), x.exp(), rtol=1e-11, atol=0)
