"""Page-locked host memory, which here is ordinary memory with a mark on its storage."""

import torch

from torchvet.sim import devices


def mark(tensor: torch.Tensor) -> torch.Tensor:
    vars(tensor.untyped_storage())["sim_pinned"] = True
    return tensor


def is_pinned(tensor: torch.Tensor) -> bool:
    return "sim_pinned" in vars(tensor.untyped_storage())


def pin(tensor: torch.Tensor) -> torch.Tensor:
    devices.refuse_if_forked()
    pinned = torch.empty_like(tensor, device="cpu")
    return mark(pinned.copy_(tensor))
