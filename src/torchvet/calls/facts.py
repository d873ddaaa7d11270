"""Reading the facts of a call from its arguments. `results/facts.py` matches them."""

from __future__ import annotations

import math
import re
from contextlib import suppress
from functools import cache, reduce
from itertools import zip_longest

import torch
from torch import Tensor

from torchvet.calls import portable, traits
from torchvet.calls.call import Call, dtype_name, is_inexact
from torchvet.calls.description import INDEX_DTYPES, is_pointwise
from torchvet.calls.options import options_of
from torchvet.results.facts import LENGTHS
from torchvet.results.symptoms import operator_name

_MODES = {"backward": "backward", "in_place": "in-place", "out": "out", "error": "invalid"}
_REDUCTIONS = re.compile(r"(linalg\.)?(nan)?(sum|mean|var|std|(vector_)?norm|prod|(a|arg)?m(ax|in)|all|any|logsumexp)")
_READ_BY_INDEX = ("gather", "index_select", "embedding", "__getitem__")
_ADD_BY_INDEX = ("scatter_add", "scatter_reduce", "index_add", "index_put")
_CASTS = {
    name: getattr(torch, name) for name in ("float", "double", "half", "bfloat16", "long", "int", "short", "bool")
}
_CASTS |= {"char": torch.int8, "byte": torch.uint8}
_ELEMENTWISE_LOSSES = ("mse_loss", "l1_loss", "huber_loss", "kl_div", "binary_cross_entropy", "_with_logits")


def facts_of(call: Call) -> str:
    tensors = call.tensors
    dtypes = {one.dtype for one in tensors if call.elementwise or is_inexact(one.dtype)}
    dtypes -= {torch.bool} if operator_name(call.operator) in ("where", "masked_fill") else set()
    is_arranged = any(call.views) or (call.layout != "contiguous" and any(map(call.arrangement, tensors)))
    flags = {
        "non-contiguous": is_arranged,
        "non-finite": call.non_finite,
        "tiny-values": call.tiny,
        "empty": any(0 in one.shape for one in tensors),
        "zero-dim": bool(tensors) and not tensors[0].dim(),
        "cpu-operand": bool(call.on_cpu),
        "mixed-dtypes": len(dtypes) > 1 and not call.autocast,
        "reads-its-target": call.mode == "in_place" and any(one is call.args[0] for one in call.args[1:]),
        "broadcast": _sums_a_broadcast(call),
        "ignored-targets": _ignores_targets(call),
        "repeated-indices": _repeats_indices(call),
    }
    length, rank = longest_loop(call), tensors[0].dim() if tensors else None
    if call.mode == "forward" and not is_arranged and is_a_view(operator_name(call.operator)):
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
def is_a_view(name: str) -> bool:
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
            return len(places.unique()) < places.numel()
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
