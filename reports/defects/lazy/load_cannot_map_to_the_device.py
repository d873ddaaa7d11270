"""`torch.load` refuses the device as its `map_location`."""

import io

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

file = io.BytesIO()
torch.save(torch.ones(3), file)
file.seek(0)
torch.load(file, map_location="lazy:0")
