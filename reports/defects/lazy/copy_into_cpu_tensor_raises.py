"""Copying a lazy tensor into an existing CPU tensor hits an internal assert."""

import torch
import torch._lazy.ts_backend

torch._lazy.ts_backend.init()

torch.zeros(3).copy_(torch.ones(3).to("lazy"))
