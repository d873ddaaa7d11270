"""A CPU matrix is accepted as the operand of a device matrix, where other devices raise."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

try:
    (torch.ones(3, 3).to("xla") + torch.ones(3, 3)).cpu()
except Exception:
    pass
else:
    raise SystemExit("tensors on two devices were added")
