"""A second pixel_shuffle of the same shape ignores its factor, and takes the first one's."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla

x = torch.randn(1, 9, 2, 2)
for factor in (1, 3):
    result = torch.pixel_shuffle(x.to("xla"), factor)
    torch_xla.sync(wait=True)
    torch.testing.assert_close(result.cpu(), torch.pixel_shuffle(x, factor))
