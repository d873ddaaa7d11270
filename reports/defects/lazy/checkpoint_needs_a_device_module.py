"""Activation checkpointing raises, because there is no module torch.lazy."""

import torch
import torch._lazy.ts_backend
import torch.utils.checkpoint

torch._lazy.ts_backend.init()

x = torch.ones(4).to("lazy").requires_grad_()
torch.utils.checkpoint.checkpoint(torch.tanh, x, use_reentrant=False, preserve_rng_state=False).sum().backward()
