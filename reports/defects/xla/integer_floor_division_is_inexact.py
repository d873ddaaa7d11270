"""Floor division of integers goes through float32."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

x, y = torch.tensor([2**31 - 4]), torch.tensor([3])
torch.testing.assert_close((x.to("xla") // y.to("xla")).cpu(), x // y)
