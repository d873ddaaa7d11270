"""`arange` works out its length in float32, and is an element short past 2^24."""

import torch
import torch_directml

device = torch_directml.device()
assert len(torch.arange(2**24, 2**24 + 5, device=device)) == 5
