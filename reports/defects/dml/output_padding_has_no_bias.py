"""A transposed convolution leaves zeros in its `output_padding`."""

import torch
import torch_directml

device = torch_directml.device()
layer, x = torch.nn.ConvTranspose2d(4, 8, 3, 2, 1, output_padding=1), torch.randn(2, 4, 4, 4)
expected = layer(x)
torch.testing.assert_close(layer.to(device)(x.to(device)).cpu(), expected, rtol=1e-3, atol=1e-3)
