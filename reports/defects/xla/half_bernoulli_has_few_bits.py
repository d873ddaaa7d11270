"""`bernoulli` in half precision draws from too few bits, so a tiny probability comes about 100 times too often."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla

count = int(torch.full((2**22,), 2.0**-14, dtype=torch.bfloat16).to(torch_xla.device()).bernoulli().cpu().float().sum())
assert count < 2 * 2**8, count
