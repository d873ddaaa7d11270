"""`torch.save` and pickle raise for a lazy tensor."""

import io

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

torch.save(torch.ones(3).to("lazy"), io.BytesIO())
