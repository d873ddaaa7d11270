"""Making a failing call small enough to read."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from torchvet.calls import traits
from torchvet.calls.call import Call, Finding, Wrong, recipe_of, remade
from torchvet.results.symptoms import error_words

# A backend that compiles pays for each new shape.
_MOST_ATTEMPTS = 30


def shrink(call: Call, wrong: Wrong, judge: Callable[[Call], Finding]) -> tuple[Call, Wrong]:
    """Keep each simplification under which the call still fails in the same way."""
    attempts = _MOST_ATTEMPTS
    for simplify in (_other_layout, one_element, _smaller, _rounder):
        candidates = simplify(call, wrong)
        while attempts and (candidate := next(candidates, None)):
            attempts -= 1
            finding = judge(candidate)
            if isinstance(finding, Wrong) and _signature(finding) == _signature(wrong):
                call, wrong = candidate, finding
                candidates = simplify(call, wrong) if simplify is _smaller else iter(())
    return call, wrong


def _signature(wrong: Wrong) -> tuple[str, str]:
    """An error's words stay the same, while its numbers change with the sizes."""
    words = error_words(wrong.message) if wrong.kind in ("raises", "accepts") else ""
    return wrong.kind, words or wrong.subject


def _may_change(call: Call, wrong: Wrong) -> bool:
    # A smaller sample would weaken the test of a distribution, until its script failed only by luck.
    return _takes_other_values(call) and wrong.kind != "distribution"


def _takes_other_values(call: Call) -> bool:
    return all(tensor.layout == torch.strided for tensor in call.tensors) and not traits.is_delicate(call.operator)


def may_cut(call: Call) -> bool:
    # A dilated window may come to lie wholly in the padding, and then torch's CPU kernel writes out of bounds.
    is_dilated_pool = "max_pool" in call.operator and call.kwargs.get("dilation", 1) != 1
    return _takes_other_values(call) and not (is_dilated_pool or traits.trusts_its_shapes(call.operator))


def _other_layout(call: Call, wrong: Wrong) -> Iterator[Call]:
    if call.layout != "contiguous" and not traits.reads_storage(call.operator):
        yield replace(call, layout="contiguous")
    if any(call.views) and not traits.reads_storage(call.operator):
        yield replace(call, views=())


def one_element(call: Call, wrong: Wrong) -> Iterator[Call]:
    if call.elementwise and wrong.index and _may_change(call, wrong):
        shape = torch.broadcast_shapes(*(tensor.shape for tensor in call.tensors if tensor.numel()))
        if len(shape) == len(wrong.index):
            yield call.with_tensors(
                lambda old: old.expand(shape)[wrong.index].reshape(1).clone() if old.dim() and old.numel() else old
            )


def _smaller(call: Call, wrong: Wrong) -> Iterator[Call]:
    """Dimensions of one size are cut together, since they may have to agree."""
    if not (may_cut(call) and _may_change(call, wrong)):
        return
    for size in sorted({size for tensor in call.tensors for size in tensor.shape if size > 1}, reverse=True):
        half = -(-size // 2)
        for start, length in dict.fromkeys([(0, 1), (0, min(2, half)), (0, half), (size - half, half)]):
            yield remade(call, partial(cut, size, start, length))


def cut(size: int, start: int, length: int, tensor: Tensor) -> Tensor:
    for dim in range(tensor.dim()):
        if tensor.shape[dim] == size:
            tensor = tensor.narrow(dim, start, length)
    return tensor.clone(memory_format=torch.contiguous_format)


def _rounder(call: Call, wrong: Wrong) -> Iterator[Call]:
    if any(map(recipe_of, call.tensors)) or wrong.kind == "distribution":
        return
    if not all(tensor.layout == torch.strided for tensor in call.tensors):
        return

    def on_floats(change: Callable[[Tensor], Tensor]) -> Call:
        return call.with_tensors(lambda old: change(old.double()).to(old.dtype) if old.is_floating_point() else old)

    if _may_change(call, wrong) and wrong.kind != "values":
        yield on_floats(torch.ones_like)
    # Whole numbers would make ties and kinks, at which sound backends differ.
    for decimals in (1, 3) if _may_change(call, wrong) else ():
        yield on_floats(partial(torch.round, decimals=decimals))
