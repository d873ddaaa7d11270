"""Autocast, with CUDA's policy for each operator."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from torchvet.calls import autocast_lists
from torchvet.sim.internals import DEVICE_TYPE, dispatch, overrides, tensors
from torchvet.sim.kernels.arithmetic import map_tensors

# A policy is called with an operator's name and arguments, and calls the operator.
Policy = Callable[..., Any]


class _WeightCache(threading.local):
    def __init__(self) -> None:
        # Each entry keeps its weight alive, so that its `id` is not reused.
        self.casts: dict[tuple[int, torch.dtype, bool], tuple[torch.Tensor, torch.Tensor]] = {}


policies: dict[str, Policy] = {}
_cache = _WeightCache()


def is_eligible(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.device.type == DEVICE_TYPE
        and value.is_floating_point()
        and value.dtype != torch.float64
    )


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if tensor.dtype == dtype or not is_eligible(tensor):
        return tensor
    is_weight = tensor.dtype == torch.float32 and tensor.requires_grad and tensor.is_leaf
    if not (is_weight and torch.is_autocast_cache_enabled()) or tensors.is_view(tensor):
        return tensor.to(dtype)
    key = id(tensor), dtype, torch.is_grad_enabled()
    if key not in _cache.casts:
        _cache.casts[key] = tensor, tensor.to(dtype)
    return _cache.casts[key][1]


def clear_cache() -> None:
    _cache.casts.clear()


def _call_in(dtype: torch.dtype, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    convert = partial(map_tensors, lambda tensor: cast(tensor, dtype))
    return dispatch.operator(name)(*convert(args), **{key: convert(value) for key, value in kwargs.items()})


def lower_precision(name: str, *args: Any, **kwargs: Any) -> Any:
    return _call_in(torch.get_autocast_dtype(DEVICE_TYPE), name, args, kwargs)


def float32(name: str, *args: Any, **kwargs: Any) -> Any:
    return _call_in(torch.float32, name, args, kwargs)


def float32_result(name: str, *args: Any, **kwargs: Any) -> Any:
    """Ask for a float32 result, unless the caller has chosen a dtype."""
    is_positional = dispatch.signature(name).names.index("dtype") < len(args)
    if is_eligible(args[0]) and not is_positional and kwargs.get("dtype") is None:
        kwargs["dtype"] = torch.float32
    return dispatch.operator(name)(*args, **kwargs)


def promote(name: str, *args: Any, **kwargs: Any) -> Any:
    """Run in the widest dtype among the arguments."""
    has_float32 = any(is_eligible(arg) and arg.dtype == torch.float32 for arg in args)
    return (float32 if has_float32 else lower_precision)(name, *args, **kwargs)


def unchanged(name: str, *args: Any, **kwargs: Any) -> Any:
    return dispatch.operator(name)(*args, **kwargs)


def _banned(name: str, *args: Any, **kwargs: Any) -> Any:
    raise RuntimeError(f"{name} is unsafe to autocast. Use {name}_with_logits.")


def set_policy(name: str, policy: Policy) -> None:
    if name not in policies:
        dispatch.register(name, dispatch.AUTOCAST, lambda *args, **kwargs: policies[name](name, *args, **kwargs))
    policies[name] = policy


def install() -> None:
    overrides.on_autocast_exit(lambda: clear_cache())
    for policy, names in (
        (lower_precision, autocast_lists.LOWER_PRECISION),
        (float32, autocast_lists.FLOAT32),
        (float32_result, autocast_lists.FLOAT32_RESULT),
        (promote, autocast_lists.PROMOTE),
        (_banned, "binary_cross_entropy"),
    ):
        for name in names.split():
            set_policy(name, policy)
