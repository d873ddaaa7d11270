"""After a write through a view of a saved tensor, `backward` does not give autograd's error about it."""

import torch
import torch_directml

device = torch_directml.device()
output = torch.randn(4, 4).to(device).requires_grad_().tanh()
with torch.no_grad():
    output[0].zero_()
try:
    output.sum().backward()
except RuntimeError as error:
    assert "modified by an inplace operation" in str(error), repr(error)
else:
    raise SystemExit("There was no error.")
