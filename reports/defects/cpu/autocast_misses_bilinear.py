"""Under autocast, a bilinear layer raises for the reduced output of the layer before it."""

import torch

linear, bilinear = torch.nn.Linear(8, 8), torch.nn.Bilinear(8, 8, 4)
with torch.autocast("cpu", torch.bfloat16):
    hidden = linear(torch.randn(2, 8))
    bilinear(hidden, hidden)
