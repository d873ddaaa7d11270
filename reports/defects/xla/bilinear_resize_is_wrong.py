"""Bilinear interpolation from 4 by 5 to 7 by 9 gives wrong values."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

x = torch.randn(2, 3, 4, 5)
on_device, on_cpu = (torch.nn.functional.interpolate(one, (7, 9), mode="bilinear") for one in (x.to("xla"), x))
torch.testing.assert_close(on_device.cpu(), on_cpu)
