"""Fitting a recorded call to a budget, by cutting the dimensions that only cost time."""

from __future__ import annotations

import math
import zlib
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map
from torch.utils.flop_counter import FlopCounterMode

from torchvet.backend.capabilities import Float32Precision
from torchvet.calls import traits
from torchvet.calls.description import CallSpec, TensorSpec, function_at
from torchvet.oracle.call_policy import CallPolicy

_MOST_IN_A_LIST = 5
# A last dimension up to this size, such as a head's or a kernel's, is not cut.
_SHORT = 128


class Cost(NamedTuple):
    elements: float
    flops: float

    def fits(self, budget: Cost) -> bool:
        return self.elements <= budget.elements and self.flops <= budget.flops


ORDINARY = Cost(2**16, 2**23)
# For products, and for the modes at a real length.
LARGE = Cost(2**19, 2**25)
# For the largest call of each kind.
REAL = Cost(2**23, 2**29)
# For attention at its real length. No call with more elements is kept.
BEARABLE = Cost(2**24, 2**32)
# Its distribution is judged from 32 draws.
RANDOM = Cost(2**11, 2**17)


def _on_meta(spec: CallSpec) -> tuple[list[Tensor], int] | None:
    """The outputs and the FLOPs; or None if the shapes do not agree, or the result depends on values."""

    def placed(leaf: Any) -> Any:
        if isinstance(leaf, TensorSpec):
            is_small = leaf.on_cpu and not leaf.shape
            return (
                leaf.make(0)
                if is_small
                else torch.empty(
                    leaf.shape, dtype=torch.float32 if leaf.dtype.is_floating_point else leaf.dtype, device="meta"
                )
            )
        return "meta" if isinstance(leaf, str) and leaf == "cpu" else leaf

    args, kwargs = tree_map(placed, (spec.args, spec.kwargs))
    try:
        if traits.is_product(spec.operator):
            with FlopCounterMode(display=False) as counter:
                result, flops = function_at(spec.path)(*args, **kwargs), counter.get_total_flops()
        else:
            result, flops = function_at(spec.path)(*args, **kwargs), 0
    except Exception:
        return None
    return [one for one in tree_leaves(result) if isinstance(one, Tensor)], flops


def _cost(spec: CallSpec, outputs: list[Tensor], flops: int) -> Cost:
    # A CPU without instructions for half precision is the slowest device that is checked.
    is_half = spec.autocast or any(one.dtype in (torch.float16, torch.bfloat16) for one in spec.tensors)
    passes = 3 if any(one.requires_grad for one in spec.tensors) else 1
    elements = max(sum(math.prod(one.shape) for one in spec.tensors), sum(one.numel() for one in outputs))
    return Cost(elements, flops * passes * (8 if is_half else 1))


def cost_of(spec: CallSpec) -> Cost:
    return _cost(spec, *(_on_meta(spec) or ([], 0)))


def with_short_lists(spec: CallSpec) -> CallSpec:
    """An optimizer's lists keep one tensor of each rank, and the last ones."""
    if not (spec.path.startswith(("_foreach", "_fused", "_amp")) and isinstance(first := spec.args[0], list | tuple)):
        return spec
    by_rank = {len(one.shape): place for place, one in enumerate(first)}
    kept = sorted([*dict.fromkeys([*by_rank.values(), *range(len(first))[::-1]])][:_MOST_IN_A_LIST])
    lists = (isinstance(one, list | tuple) and len(one) == len(first) for one in spec.args)
    return replace(
        spec, args=tuple([one[at] for at in kept] if cut else one for one, cut in zip(spec.args, lists, strict=True))
    )


def _resized(spec: CallSpec, old: int, new: int) -> CallSpec:
    """Sizes that are equal may have to agree, so all are changed, and indices stay in range."""

    def changed(leaf: Any) -> Any:
        if not isinstance(leaf, TensorSpec):
            return new if type(leaf) is int and leaf == old else leaf
        kind, *numbers = leaf.values
        if not leaf.dtype.is_floating_point and kind != "two_values":
            numbers = [new if one == old else min(one, new - 1) if one < old else one for one in numbers]
        shape = tuple(new if size == old else size for size in leaf.shape)
        numbers = numbers[: math.prod(shape)] if kind == "listed_values" else numbers
        return replace(leaf, shape=shape, values=(kind, *numbers))

    args, kwargs = tree_map(changed, (spec.args, spec.kwargs))
    return replace(spec, args=args, kwargs=kwargs)


def _cut(size: int, factor: float, floor: int) -> int:
    """The remainder by which kernels choose their path stays the same."""
    unit = next(unit for unit in (64, 8, 1) if unit * 2 <= floor)
    return max(floor // 2, int(size / factor) // unit * unit) + size % unit


def fitted(spec: CallSpec, budget: Cost) -> CallSpec:
    """As near to the budget as valid cuts come. One of the two longest dimensions is cut last."""
    seen = _on_meta(spec)
    is_checked, (outputs, flops) = seen is not None, seen or ([], 0)

    def sizes() -> list[int]:
        shapes = [*(one.shape for one in spec.tensors), *(one.shape for one in outputs)]
        return sorted({size for shape in shapes for size in shape}, reverse=True)

    longest = [size for size in sizes()[:2] if size > _SHORT] or [0]
    real = longest[zlib.crc32(repr(spec).encode()) % len(longest)]
    short = {size for one in spec.tensors for size in one.shape[-1:] if size <= _SHORT} if budget != RANDOM else set()
    # Attention's kernels are chosen by the length, so that is worth more time.
    last = BEARABLE if spec.operator.endswith("attention") and budget != RANDOM else budget
    if spec.operator.endswith("linear") and longest[0] >= 2**16:  # kernels may count its terms or rows in 16 bits
        real, short, last = longest[0], set(), REAL
    stages = ((_SHORT, real, budget), (16, real, budget), (4, real, budget), (_SHORT, 0, last), (16, 0, last))
    for floor, spared, goal in stages:
        for size in sizes():
            if (cost := _cost(spec, outputs, flops)).fits(goal):
                return spec
            new = _cut(size, max(cost.elements / goal.elements, cost.flops / goal.flops), floor)
            if size > floor and size not in (spared, *short) and new < size and not _is_sliced_in(spec, new, size):
                candidate = _resized(spec, size, new)
                if (seen := _on_meta(candidate)) or not is_checked:
                    spec, (outputs, flops) = candidate, seen or ([], 0)
    return spec


def _is_sliced_in(spec: CallSpec, new: int, old: int) -> bool:
    """Whether a slice begins in the part that would be cut, and would become empty."""
    starts = (leaf.start or 0 for leaf in tree_leaves(spec.args) if isinstance(leaf, slice))
    return any(new <= start < old for start in starts)


def draws(spec: CallSpec) -> bool | None:
    """Whether the call is random; or None if the CPU refuses it."""
    try:
        return CallPolicy(replace(spec.make(0), views=()), Float32Precision).native.drew
    except Exception:
        return None
