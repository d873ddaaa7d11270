"""After autocast, the backward pass of the Huber loss raises for a reduced input and a float32 target."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

x, target = torch.randn(4, 8).to("xla").requires_grad_(), torch.randn(4, 8).to("xla")
with torch.autocast("xla", torch.bfloat16):
    loss = torch.nn.functional.huber_loss(x.bfloat16(), target)
loss.backward()
