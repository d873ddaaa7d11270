"""A Python integer that is added to an int64 tensor is cut off at 2^31."""

import torch
import torch_directml

device = torch_directml.device()
assert (torch.zeros(2, dtype=torch.int64).to(device) + 2**40).cpu()[0] == 2**40
