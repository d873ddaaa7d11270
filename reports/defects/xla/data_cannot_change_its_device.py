"""Assigning a CPU tensor to a parameter's `data` raises, so the parameter cannot be offloaded."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

device = torch.device("xla:0")
weight = torch.nn.Parameter(torch.ones(3).to(device))
weight.data = weight.data.cpu()
