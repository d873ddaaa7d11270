"""`torch.load` raises when `map_location` names the device."""

import io

import torch
import torch_directml

device = torch_directml.device()
file = io.BytesIO()
torch.save(torch.ones(2), file)
file.seek(0)
torch.load(file, map_location=device, weights_only=True)
