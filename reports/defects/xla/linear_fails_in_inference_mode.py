"""A linear layer raises in inference mode."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

layer = torch.nn.Linear(4, 4).to("xla")
with torch.inference_mode():
    layer(torch.ones(2, 4).to("xla")).cpu()
