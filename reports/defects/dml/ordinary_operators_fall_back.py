"""Adam's `lerp`, `log_sigmoid`, the gradient of group norm and the fused encoder layer run on the CPU."""

import warnings

import torch
import torch_directml

device = torch_directml.device()
torch.set_warn_always(True)
x = torch.ones(4).to(device)
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    x.lerp_(x * 2, 0.1)
assert not caught, caught[0].message
