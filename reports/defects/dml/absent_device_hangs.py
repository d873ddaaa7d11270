"""Moving a tensor to an index past the last device never returns."""

import faulthandler

import torch
import torch_directml

device = torch_directml.device()
faulthandler.dump_traceback_later(20, exit=True)
try:
    torch.ones(3).to(torch.device(device.type, torch_directml.device_count()))
except RuntimeError:
    print("It is refused.")
