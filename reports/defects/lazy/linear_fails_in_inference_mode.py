"""A linear layer raises in inference mode."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

layer = torch.nn.Linear(4, 4).to("lazy")
with torch.inference_mode():
    layer(torch.ones(2, 4).to("lazy")).cpu()
