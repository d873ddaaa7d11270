"""The backward pass of nearest-neighbour upsampling runs on the CPU."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla.debug.metrics

x = torch.ones(2, 3, 4, 4).to("xla").requires_grad_()
torch.nn.functional.interpolate(x, scale_factor=2).sum().backward()
fallbacks = torch_xla.debug.metrics.executed_fallback_ops()
assert not fallbacks, fallbacks
