"""On torch 2.4, a custom operator ends the process when it is given a tensor that needs a gradient."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()


@torch.library.custom_op("example::tripled", mutates_args=())
def tripled(x: torch.Tensor) -> torch.Tensor:
    return x * 3


tripled(torch.ones(3).to("lazy").requires_grad_())
