"""`Tensor.type` does not accept the name that it gives for a device tensor."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()
device = torch.device("lazy:0")
tensor = torch.ones(3).to(device)
tensor.type(tensor.type())
