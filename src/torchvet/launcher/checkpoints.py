"""`torch.save` and `torch.load`, as they behave with CUDA."""

from __future__ import annotations

import io
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn

from torchvet.backend.contract import Backend
from torchvet.backend.patches import Patches
from torchvet.backend.redirect import Redirect
from torchvet.calls.copies import names_device
from torchvet.workloads.transfer import on_host, with_tensors


def install(patches: Patches, backend: Backend, mode: Redirect) -> None:
    """Most backends cannot restore a storage. Then it is read into the host's memory, and its tensors are moved."""
    # By the address of a storage, which is kept so that no other takes that address.
    places: dict[int, tuple[torch.device, Any]] = {}

    def restore(original: Any, storage: Any, location: str) -> Any:
        target = mode.device(location)
        if not names_device(target, backend.device()):
            return original(storage, location)
        with suppress(RuntimeError, AttributeError, TypeError):
            return original(storage, str(target))
        places[storage._cdata] = torch.device(target), storage
        return storage

    def placed(part: Tensor | nn.Module) -> Any:
        tensors = [part] if isinstance(part, Tensor) else part.parameters()
        found = (places.get(one.untyped_storage()._cdata) for one in tensors if one.is_cpu and not one.is_sparse)
        return _moved(place[0], part) if (place := next(filter(None, found), None)) else part

    def load(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            loaded = original(*args, **kwargs)
            return with_tensors(loaded, placed, Tensor | nn.Module) if places else loaded
        finally:
            places.clear()

    patches.wrap(torch.serialization, "default_restore_location", restore)
    patches.wrap(torch, "load", load)
    if not _can_be_saved(backend.device()):
        patches.wrap(torch, "save", lambda save, obj, *args, **kwargs: save(on_host(obj), *args, **kwargs))
    if not _has_addresses(backend.device()):
        _save_safetensors_from_the_host(patches)


def _save_safetensors_from_the_host(patches: Patches) -> None:
    """safetensors and transformers find tied weights by their addresses."""

    def state_dict(original: Any, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if sys._getframe(2).f_code.co_name not in ("save_pretrained", "save_model"):
            return original(module, *args, **kwargs)
        return on_host(original(module, *args, **kwargs | {"keep_vars": True}))

    patches.wrap(nn.Module, "state_dict", state_dict)
    for name in ("save", "save_file") if find_spec("safetensors") else ():
        patches.wrap(
            import_module("safetensors.torch"),
            name,
            lambda save, *args, **kwargs: save(*on_host(args), **on_host(kwargs)),
        )


def _has_addresses(device: torch.device) -> bool:
    with suppress(Exception):
        return bool(torch.zeros(1).to(device).untyped_storage().data_ptr())
    return False


def _can_be_saved(device: torch.device) -> bool:
    with suppress(Exception):
        torch.save(torch.zeros(1).to(device), io.BytesIO())
        return True
    return False


def _moved(device: torch.device, part: Tensor | nn.Module) -> Any:
    if isinstance(part, nn.Module):
        return part.to(device)
    moved = part.detach().to(device).requires_grad_(part.requires_grad)
    return nn.Parameter(moved, part.requires_grad) if isinstance(part, nn.Parameter) else moved
