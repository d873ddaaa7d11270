"""The backward pass of batch normalization in eval mode raises."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

x = torch.randn(3, 6, 4, 5).to("xla").requires_grad_()
torch.nn.BatchNorm2d(6).to("xla").eval()(x).sum().backward()
x.grad.cpu()
