"""Once in some million draws, `multinomial` gives a class whose weight is zero."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla

weights = torch.tensor([0.0, 1.0]).repeat(2**21, 1).to(torch_xla.device())
for _ in range(32):
    assert weights.multinomial(1).cpu().all()
