"""A CPU matrix is accepted as the operand of a device matrix, where other devices raise."""

import torch
import torch_directml

device = torch_directml.device()
try:
    (torch.ones(3, 3).to(device) @ torch.ones(3, 3)).cpu()
except RuntimeError:
    print("It is refused.")
else:
    raise SystemExit("It was accepted.")
