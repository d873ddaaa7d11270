"""On the CPU runtime, `maximum`, `minimum`, `amax` and `amin` can lose a NaN."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

x, y = torch.tensor([torch.nan, 1.0]).to("xla"), torch.tensor([1.0, torch.nan]).to("xla")
results = torch.cat([torch.maximum(x, y).cpu(), torch.stack([x, y]).amax(1).cpu()])
assert results.isnan().all(), results
