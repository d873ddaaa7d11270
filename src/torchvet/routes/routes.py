"""The routes that a call can take in place of the device's own kernel."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, reduce, wraps
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torchvet.calls import autocast_lists, traits
from torchvet.calls.copies import on_copies, on_the_cpu

ON_THE_CPU = "on the CPU"
_HALVES = (torch.float16, torch.bfloat16)
# The functions at the end are made of operators in the lists.
_LOWERED = {one.partition(".")[0] for one in autocast_lists.LOWER_PRECISION.split()} | {"multi_head_attention_forward"}
_KEPT_WIDE = {one.partition(".")[0] for one in f"{autocast_lists.FLOAT32} {autocast_lists.FLOAT32_RESULT}".split()}
_KEPT_WIDE |= {"cross_entropy", "interpolate", "normalize", "softmin", "square", "__rpow__", "__rdiv__", "__rtruediv__"}


class Route(NamedTuple):
    # It completes "The call runs ...".
    words: str
    # It takes the function, the arguments and the keywords.
    run: Callable[[Any, Any, Any], Any]


def contiguous(device: torch.device) -> Route:
    def copy(tensor: Tensor) -> Tensor:
        is_plain = tensor.layout != torch.strided or (tensor.is_contiguous() and not tensor.storage_offset())
        stays = is_plain or tensor.device.type != device.type
        return tensor if stays else tensor.clone(memory_format=torch.contiguous_format)

    return Route("on contiguous copies", partial(on_copies, there=copy, back=lambda one: one))


def wider(device: torch.device, operator: str) -> Route:
    return Route("in float32", partial(_in_float32, device, operator))


def cpu(device: torch.device, operator: str) -> Route:
    def run(function: Any, args: Any, kwargs: Any) -> Any:
        """The CPU is outside the device's autocast, and is slow at products in half precision."""
        is_widened = operator != "to" and (_autocast_dtype(device) or traits.is_product(operator))
        widened = wraps(function)(lambda *args, **kwargs: _in_float32(device, operator, function, args, kwargs))
        return on_the_cpu(device, widened if is_widened else function, args, kwargs)

    return Route(ON_THE_CPU, run)


def _autocast_dtype(device: torch.device) -> torch.dtype | None:
    is_on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_on else None


def _in_float32(device: torch.device, operator: str, function: Any, args: Any, kwargs: Any) -> Any:
    """The results get the dtype that they would have had."""
    leaves, autocast = tree_leaves((args, kwargs)), _autocast_dtype(device)
    floats = [one for one in leaves if isinstance(one, Tensor) and one.is_floating_point()]
    dtypes = [one.dtype for one in [one for one in floats if one.dim()] or floats]
    narrow = reduce(torch.promote_types, dtypes[:1] if "norm" in operator else dtypes) if dtypes else torch.float32
    if any(isinstance(one, torch.dtype) for one in leaves):
        narrow = torch.float32  # the call names the dtype of its result
    elif autocast and (operator in _LOWERED or traits.is_product(operator)):
        narrow = autocast
    elif autocast and operator.replace(".", "_") in _KEPT_WIDE:
        narrow = torch.float32
    with torch.autocast(device.type, enabled=False) if autocast else nullcontext():
        return on_copies(
            function,
            args,
            kwargs,
            lambda one: one.float() if one.dtype in _HALVES else one,
            lambda one: one.to(narrow) if one.dtype == torch.float32 and narrow in _HALVES else one,
        )
