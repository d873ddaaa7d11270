"""Under torch.compile, the gradient of dropout is scaled twice."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

x = torch.ones(32, 32).to("xla").requires_grad_()
y = torch.compile(lambda x: torch.nn.functional.dropout(x, 0.5), backend="openxla")(x)
y.sum().backward()
assert x.grad.cpu().unique().tolist() == [0, 2], x.grad.cpu().unique()
