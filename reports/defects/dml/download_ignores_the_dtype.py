"""`to("cpu", dtype)` keeps the dtype that the tensor had on the device."""

import torch
import torch_directml

device = torch_directml.device()
result = torch.ones(3).to(device).to("cpu", torch.int64)
assert result.dtype == torch.int64, result.dtype
