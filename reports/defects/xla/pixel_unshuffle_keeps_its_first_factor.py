"""A second pixel_unshuffle of the same shape ignores its factor, and takes the first one's."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla

x = torch.randn(1, 1, 6, 6)
for factor in (1, 3):
    result = torch.pixel_unshuffle(x.to("xla"), factor)
    torch_xla.sync(wait=True)
    torch.testing.assert_close(result.cpu(), torch.pixel_unshuffle(x, factor))
