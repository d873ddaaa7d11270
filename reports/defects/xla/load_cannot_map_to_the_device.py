"""`torch.load` refuses the device as its `map_location`."""

import io
import os

os.environ.setdefault("PJRT_DEVICE", "CPU")

import torch
import torch_xla  # noqa: F401

file = io.BytesIO()
torch.save(torch.ones(3), file)
file.seek(0)
torch.load(file, map_location="xla:0")
