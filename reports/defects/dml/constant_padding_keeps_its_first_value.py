"""A second constant padding of the same shape ignores its value, and takes the first one's."""

import torch
import torch_directml

device = torch_directml.device()
x = torch.ones(3, 4, 24)
for pad in (torch.nn.ZeroPad1d((1, 2)), torch.nn.ConstantPad1d((1, 2), 0.5)):
    torch.testing.assert_close(pad(x.to(device)).cpu(), pad(x))
