"""A custom operator that changes its operand in place raises."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

device = torch.device("lazy:0")


@torch.library.custom_op("example::double_", mutates_args=("x",))
def double_(x: torch.Tensor) -> None:
    x.mul_(2)


double_(torch.ones(3).to(device))
