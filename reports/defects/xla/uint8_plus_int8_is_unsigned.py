"""uint8 and int8 are added as unsigned bytes, not as int16."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

x, y = torch.tensor([0], dtype=torch.uint8), torch.tensor([-1], dtype=torch.int8)
torch.testing.assert_close((x.to("xla") + y.to("xla")).cpu(), x + y)
