"""`rand` in half precision returns 1, which is outside its range."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

dtypes = (torch.float16, torch.bfloat16)
highest = [torch.rand(2**17, dtype=dtype, device="xla").cpu().max().item() for dtype in dtypes]
assert max(highest) < 1, highest
