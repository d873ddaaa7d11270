"""Operands on two xla devices abort the process, where other devices raise."""

import os

os.environ.setdefault("PJRT_DEVICE", "CPU")
os.environ.setdefault("CPU_NUM_DEVICES", "2")

import torch
import torch_xla  # noqa: F401

x, y = torch.ones(3, 3).to("xla:0"), torch.ones(3, 3).to("xla:1")
for operator in (torch.add, torch.matmul, lambda *pair: torch.cat(pair)):
    try:
        operator(x, y).cpu()
    except RuntimeError:
        continue
    raise SystemExit("tensors on two devices were accepted")
