"""On a processor without half-precision instructions, an LSTM raises under autocast."""

import torch

with torch.autocast("cpu", torch.bfloat16):
    torch.nn.LSTM(8, 8)(torch.randn(3, 2, 8))
