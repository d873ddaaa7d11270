"""`clone` of int64 keeps only the low 32 bits, and a number that is added is cut off at 2^31."""

import torch
import torch_directml

device = torch_directml.device()
values = torch.tensor([2**40 + 5, -(2**63), 2**63 - 1])
torch.testing.assert_close(values.to(device).clone().cpu(), values)
