"""An index past the end of a tensor returns a value, with no error."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

table, index = torch.ones(4, 3).to("xla"), torch.tensor([4]).to("xla")
try:
    table[index].cpu()
except Exception:
    pass
else:
    raise SystemExit("row 4 of 4 was returned")
