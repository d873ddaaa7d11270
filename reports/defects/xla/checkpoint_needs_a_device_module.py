"""Activation checkpointing raises, because there is no module torch.xla."""

import os

import torch
import torch.utils.checkpoint

os.environ.setdefault("PJRT_DEVICE", "CPU")
import torch_xla  # noqa: F401

x = torch.ones(4).to("xla").requires_grad_()
torch.utils.checkpoint.checkpoint(torch.tanh, x, use_reentrant=False, preserve_rng_state=False).sum().backward()
