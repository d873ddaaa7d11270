"""Batch normalization puts the biased variance into running_var."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

x = torch.randn(4, 3)
layer = torch.nn.BatchNorm1d(3, momentum=1.0).to("xla")
layer(x.to("xla"))
torch.testing.assert_close(layer.running_var.cpu(), x.var(0))
