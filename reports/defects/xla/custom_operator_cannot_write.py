"""A custom operator that changes its operand in place raises."""

import os

import torch

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

device = torch.device("xla:0")


@torch.library.custom_op("example::double_", mutates_args=("x",))
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


double_(torch.ones(3).to(device))
