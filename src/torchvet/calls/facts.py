"""Reading the facts of a call from its arguments. `results/facts.py` matches them."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, reduce
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from torchvet.calls import portable, traits
from torchvet.calls.call import Call, dtype_name, is_inexact
from torchvet.calls.description import INDEX_DTYPES, is_pointwise
from torchvet.results.facts import LENGTHS
from torchvet.results.symptoms import operator_name

# Nearly every call has one of these, or they choose no kernel.
_IGNORED = {
    "path",
    "device",
    "out",
    "inplace",
    "dim",
    "eps",
    "momentum",
    "generator",
    "layout",
    "requires_grad",
    "pin_memory",
}
_MODES = {"backward": "backward", "in_place": "in-place", "out": "out", "error": "invalid"}
_REDUCTIONS = re.compile(r"(linalg\.)?(nan)?(sum|mean|var|std|(vector_)?norm|prod|(a|arg)?m(ax|in)|all|any|logsumexp)")
_READ_BY_INDEX = ("gather", "index_select", "embedding", "__getitem__")
_ADD_BY_INDEX = ("scatter_add", "scatter_reduce", "index_add", "index_put")
_CASTS = {
    name: getattr(torch, name) for name in ("float", "double", "half", "bfloat16", "long", "int", "short", "bool")
}
_CASTS |= {"char": torch.int8, "byte": torch.uint8}
_ELEMENTWISE_LOSSES = ("mse_loss", "l1_loss", "huber_loss", "kl_div", "binary_cross_entropy", "_with_logits")
_KINDS = {"Tensor": "Tensor", "Optional[Tensor]": "Tensor", "bool": "bool", "Optional[bool]": "bool"}
_REQUIRED = inspect.Parameter.empty


class Parameter(NamedTuple):
    name: str
    default: Any


class Option(NamedTuple):
    """An argument that does not have its default."""

    fact: str
    # Its position or its keyword.
    place: int | str
    default: Any

    def without(self, call: Call) -> Call:
        if isinstance(self.place, str):
            return replace(call, kwargs={name: one for name, one in call.kwargs.items() if name != self.place})
        return replace(call, args=(*call.args[: self.place], self.default, *call.args[self.place + 1 :]))


def facts_of(call: Call) -> str:
    tensors = call.tensors
    dtypes = {one.dtype for one in tensors if call.elementwise or is_inexact(one.dtype)} - {torch.bool}
    is_arranged = any(call.views) or (call.layout != "contiguous" and any(map(call.arrangement, tensors)))
    flags = {
        "non-contiguous": is_arranged,
        "non-finite": call.non_finite,
        "empty": any(0 in one.shape for one in tensors),
        "zero-dim": bool(tensors) and not tensors[0].dim(),
        "cpu-operand": bool(call.on_cpu),
        "mixed-dtypes": len(dtypes) > 1 and not call.autocast,
        "broadcast": _sums_a_broadcast(call),
        "ignored-targets": _ignores_targets(call),
        "repeated-indices": _repeats_indices(call),
    }
    length, rank = longest_loop(call), tensors[0].dim() if tensors else None
    if call.mode == "forward" and not is_arranged and _is_a_view(operator_name(call.operator)):
        length = 0  # no kernel runs
    words = [
        operator_name(call.operator),
        f"dtype=autocast_{dtype_name(call.autocast)}" if call.autocast else f"dtype={dtype_name(main_dtype(call))}",
        f"into={dtype_name(target)}" if (target := _cast_target(call)) else "",
        _MODES.get(call.mode, ""),
        # An elementwise kernel takes five dimensions as it takes four.
        "" if rank is None else f"rank={4 if rank == 5 and call.elementwise else rank}",
        *(name for name, holds in flags.items() if holds),
        *sorted({option.fact for option in options_of(call)}),
        *[f"over={one}" for one in LENGTHS if one < length][-1:],
    ]
    return " ".join(filter(None, words))


@cache
def _is_a_view(name: str) -> bool:
    packet = None if name.startswith("__") or name == "to" else getattr(torch.ops.aten, name, None)
    return callable(packet) and any(getattr(packet, one).is_view for one in packet.overloads())


def _ignores_targets(call: Call) -> bool:
    """By the default `ignore_index`. Any other shows as an option."""
    is_loss = operator_name(call.operator) in ("cross_entropy", "nll_loss")
    return is_loss and any(one.dtype == torch.int64 and bool((one < 0).any()) for one in call.tensors)


def _repeats_indices(call: Call) -> bool:
    """Whether several terms are added to one element, in either pass."""
    name = operator_name(call.operator)
    if not (name in _ADD_BY_INDEX or (name in _READ_BY_INDEX and call.mode == "backward")) or call.mode == "error":
        return False
    given = (
        portable.leaves(call.args[1])
        if name in ("__getitem__", "index_put")
        else call.tensors[name != "embedding" :][:1]
    )
    if indices := [one for one in given if isinstance(one, Tensor) and one.dtype in INDEX_DTYPES and one.dim()]:
        with suppress(RuntimeError, IndexError):  # the call is invalid
            if name.startswith(("gather", "scatter")):
                dim = call.kwargs.get("dim", next((one for one in call.args if type(one) is int), 0))
                return not indices[0].sort(dim).values.diff(dim=dim).all()
            places = reduce(lambda outer, inner: outer.long() * 1_000_003 + inner, indices)
            return len(places.unique()) < places.numel()  # type: ignore[no-untyped-call]
    return False


def _sums_a_broadcast(call: Call) -> bool:
    is_gradient = call.mode == "backward" and is_pointwise(operator_name(call.operator))
    return is_gradient and any(one.requires_grad and one.numel() < _broadcast_size(call) for one in call.tensors)


def _broadcast_size(call: Call) -> int:
    return math.prod(map(max, zip_longest(*(one.shape[::-1] for one in call.tensors), fillvalue=1)))


def _cast_target(call: Call) -> torch.dtype | None:
    if operator_name(call.operator) != "to" or not call.tensors:
        return None
    given = [one for one in (*call.args[1:], *call.kwargs.values()) if isinstance(one, torch.dtype | Tensor)]
    target = next((getattr(one, "dtype", one) for one in given), _CASTS.get(call.operator))
    return target if isinstance(target, torch.dtype) and target != call.tensors[0].dtype else None


def main_dtype(call: Call) -> torch.dtype:
    dtypes = [one.dtype for one in call.tensors]
    named = [one for one in (*call.args, *call.kwargs.values()) if isinstance(one, torch.dtype)]
    return next(filter(is_inexact, dtypes), (*dtypes, *named, torch.float32)[0])


def longest_loop(call: Call) -> int:
    """The most terms of a sum, or else the longest dimension. A weight's gradient is a sum over the whole batch."""
    tensors, name = [one for one in call.tensors if one.dim()], operator_name(call.operator)
    if not tensors or any(0 in one.shape for one in tensors):
        return 0
    if traits.sums_products(call.operator) and len(tensors) > 1 and name != "einsum":
        left, right = tensors[-2:] if "add" in name else tensors[:2]
        if "conv" in name and min(left.dim(), right.dim()) > 1:
            terms, columns, rows = math.prod(right.shape[1:]), right.shape[0], left.numel() // left.shape[1]
        else:
            terms, columns = left.shape[-1], right.shape[0 if name == "linear" else -1]
            rows = left.numel() // terms if right.dim() <= 2 else left.shape[-2:][0]
        is_backward = call.mode == "backward"
        return max(terms, columns * (is_backward and left.requires_grad), rows * (is_backward and right.requires_grad))
    if _sums_a_broadcast(call):
        return max(_broadcast_size(call) // one.numel() for one in call.tensors if one.requires_grad)
    if call.elementwise or name.endswith(_ELEMENTWISE_LOSSES):
        return max(one.numel() for one in tensors)
    if _REDUCTIONS.fullmatch(name) and len(call.tensors) == 1 and call.mode != "error":
        dims = call.kwargs.get("dim", call.args[1] if len(call.args) > 1 and "norm" not in name else None)
        dims = [dims] if type(dims) is int else dims if isinstance(dims, list | tuple) else ()
        return math.prod(tensors[0].shape[dim % tensors[0].dim()] for dim in dims) if dims else tensors[0].numel()
    if name.startswith("adaptive_"):
        return math.prod(tensors[0].shape[2:])
    first, longest = tensors[0], max(size for one in tensors for size in one.shape)
    if name == "batch_norm" and first.dim() > 1:
        return first.numel() // first.shape[1]
    if name in ("cross_entropy", "nll_loss") and first.dim() > 1:
        return max(longest, first.numel() // first.shape[1])
    if name in ("layer_norm", "rms_norm", "group_norm", "instance_norm", "prelu") and call.mode == "backward":
        return max([longest, *(first.numel() // one.numel() for one in tensors[1:] if one.requires_grad)])
    return longest


def options_of(call: Call) -> Iterator[Option]:
    kinds = tuple("Tensor" if isinstance(one, Tensor) else "bool" * isinstance(one, bool) for one in call.args)
    parameters = _parameters(call.operator, kinds, tuple(sorted(call.kwargs.keys() - _IGNORED)))
    by_name = {one.name: one for one in parameters}
    given: list[tuple[int | str, Parameter, Any]] = [
        *((place, *pair) for place, pair in enumerate(zip(parameters, call.args, strict=False))),
        *((name, by_name.get(name, Parameter(name, None)), value) for name, value in call.kwargs.items()),
    ]
    for place, (name, default), value in given:
        if (
            name in _IGNORED
            or (name == "dtype" and _cast_target(call))
            or name.startswith("_")
            or default is _REQUIRED
            or _is_default(value, default)
        ):
            continue
        is_named = isinstance(value, str) or value is False
        yield Option(f"with:{name}={'_'.join(str(value).split())}" if is_named else f"with:{name}", place, default)


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(_is_default(one, default) for one in value)
    if isinstance(default, list | tuple):
        return value is None or (bool(default) and _is_default(value, default[0]))
    if (value is False and default is None) or value is torch.preserve_format:
        return True
    return value is None or (isinstance(value, bool | int | float | str) and value == default)


@cache
def _parameters(operator: str, kinds: tuple[str, ...], keywords: tuple[str, ...]) -> list[Parameter]:
    """`kinds` says which positional arguments are tensors or bools. The overload that fits them best names them."""
    name = operator_name(operator)
    function = getattr(functional, name, None) if operator.startswith("nn.functional.") else None
    if inspect.isfunction(function):
        own = inspect.signature(function).parameters.values()
        if not any(one.kind is one.VAR_POSITIONAL for one in own):
            return [Parameter(one.name, one.default) for one in own]
    packet = None if name.startswith("__") else getattr(torch.ops.aten, name.replace(".", "_"), None)
    schemas = [getattr(packet, one)._schema.arguments for one in packet.overloads()] if callable(packet) else []

    def fit(arguments: list[Any]) -> tuple[bool, bool, int, int]:
        positional = [one for one in arguments if not one.kwarg_only]
        matches = sum(kind == _KINDS.get(str(one.type), "") for kind, one in zip(kinds, positional, strict=False))
        return len(positional) >= len(kinds), {*keywords} <= {one.name for one in arguments}, matches, -len(arguments)

    best: list[Any] = max(schemas, key=fit, default=[])
    return [Parameter(one.name, one.default_value if one.has_default_value() else _REQUIRED) for one in best]
