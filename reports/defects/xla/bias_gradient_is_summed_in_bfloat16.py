"""Under bfloat16 autocast, the gradient of a convolution's bias is summed in bfloat16, and loses most of its digits."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

layer = torch.nn.ConvTranspose3d(4, 4, 2, stride=(1, 2, 1)).to("xla")
with torch.autocast("xla", torch.bfloat16):
    output = layer(torch.randn(3, 4, 3, 4, 4).to("xla"))
output.backward(torch.ones(output.shape, dtype=output.dtype).to("xla"))
torch.testing.assert_close(layer.bias.grad.cpu(), torch.full((4,), 480.0), rtol=0.03, atol=0)
