"""A cast to float16 rounds towards zero. The driver does this conversion, so a real GPU may round to nearest."""

import torch
import torch_directml

device = torch_directml.device()
values = torch.tensor([1 + 0.75 * 2**-10])
torch.testing.assert_close(values.to(device).half().cpu(), values.half(), rtol=0, atol=0)
