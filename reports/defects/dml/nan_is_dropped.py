"""`maximum`, `relu`, `clamp` and `amax` drop NaN, as the min and max of Direct3D's shaders do."""

import torch
import torch_directml

device = torch_directml.device()
values = torch.tensor([torch.nan, 1.0, 2.0]).to(device)
assert values.relu().cpu()[0].isnan() and values.amax().cpu().isnan(), (values.relu().cpu(), values.amax().cpu())
