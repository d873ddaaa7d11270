"""`Tensor.type` does not accept the name that it gives for a device tensor."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

device = torch.device("xla:0")
tensor = torch.ones(3).to(device)
tensor.type(tensor.type())
