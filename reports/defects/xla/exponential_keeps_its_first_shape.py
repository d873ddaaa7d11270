"""A second exponential_ gives a tensor of the first one's shape."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla

for shape in ((10,), (5, 5, 5)):
    x = torch.ones(shape).to("xla").exponential_(1.5)
    torch_xla.sync(wait=True)
    assert x.cpu().shape == shape, x.cpu().shape
