"""An exception in a backward hook ends the process with an access violation."""

import torch
import torch_directml

device = torch_directml.device()
hidden = torch.ones(3).to(device).requires_grad_() * 2
hidden.register_hook(lambda gradient: 1 / 0)
try:
    hidden.sum().backward()
except ZeroDivisionError:
    print("The error reached the caller.")
