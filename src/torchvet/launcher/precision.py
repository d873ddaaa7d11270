"""CUDA's autocast and gradient scaler, on a backend."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from torchvet.backend.contract import Backend
from torchvet.backend.patches import Patches
from torchvet.calls.call import dtype_name


def install(patches: Patches, backend: Backend, warn: Callable[[str], None]) -> None:
    patches.wrap(torch.autocast, "__init__", partial(_make_region, backend, warn))
    patches.wrap(torch.amp.GradScaler, "__init__", partial(_make_scaler, backend))
    if backend.autocast_dtypes():  # `custom_fwd` asks too

        def ask(original: Any, device_type: str = "cuda") -> Any:
            return original(backend.device().type if device_type == "cuda" else device_type)

        patches.wrap(torch, "is_autocast_enabled", ask)
        patches.wrap(torch, "get_autocast_dtype", ask)


def _make_region(
    backend: Backend,
    warn: Callable[[str], None],
    init: Any,
    region: Any,
    device_type: str,
    dtype: torch.dtype | None = None,
    enabled: bool = True,
    cache_enabled: bool | None = None,
) -> None:
    own = backend.device().type
    # Libraries switch autocast off by the type of a tensor's device, and torch refuses that for some types.
    if device_type == "cuda" or (device_type == own and not (enabled or torch.amp.is_autocast_available(own))):
        offered = backend.autocast_dtypes()
        wanted = dtype or (
            torch.get_autocast_dtype(own) if offered and torch.is_autocast_enabled(own) else torch.float16
        )
        # Without a scaler, small gradients in float16 would silently become zero.
        usable = [one for one in offered if one != torch.float16 or backend.grad_scaler()]
        dtype = wanted if wanted in usable else next(iter(usable), None)
        if enabled and dtype != wanted and wanted.itemsize < 4:
            lacked = "gradient scaler" if wanted in offered else f"autocast to {dtype_name(wanted)}"
            warn(f"{backend.name} has no {lacked}, so autocast uses {dtype_name(dtype or torch.float32)}.")
        enabled = enabled and bool(dtype) and wanted.itemsize < 4
        device_type = own if offered else "cpu"
    init(region, device_type, dtype, enabled, cache_enabled)


def _make_scaler(backend: Backend, init: Any, scaler: Any, device: Any = "cuda", *args: Any, **kwargs: Any) -> None:
    if str(device).partition(":")[0] != "cuda":
        init(scaler, device, *args, **kwargs)
        return
    kwargs |= zip(("init_scale", "growth_factor", "backoff_factor", "growth_interval", "enabled"), args, strict=False)
    if make := backend.grad_scaler():
        made = make(**kwargs)
        vars(scaler).update(vars(made))
        if type(scaler).__module__.startswith("torch."):  # a vendor's class has methods of its own
            scaler.__class__ = type(made)
    else:  # then autocast takes no float16, and nothing needs scaling
        init(scaler, "cpu", **kwargs | {"enabled": False})
