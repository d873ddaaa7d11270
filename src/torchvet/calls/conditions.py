"""Finding when a call fails, by changing its size, dtype, layout, pass and options one at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from torchvet.calls import shrink, traits
from torchvet.calls.call import Call, Finding, LeftOut, Refused, Wrong, is_inexact, remade
from torchvet.calls.facts import facts_of, longest_loop, main_dtype
from torchvet.calls.options import options_of
from torchvet.results import facts
from torchvet.results.symptoms import error_words

Failure = Wrong | Refused
_SHORT = 3
_MOST_SIZES = 5


def error_of(failure: Failure) -> str:
    """Empty if the call raised nothing."""
    if isinstance(failure, Refused):
        return failure.reason
    return failure.message.removeprefix("it raises ") if failure.kind in ("raises", "breaks") else ""


def signature(failure: Failure) -> tuple[str, str]:
    """Equal for failures that may have one cause."""
    return "refused" if isinstance(failure, Refused) else failure.kind, error_words(error_of(failure))


class Search:
    """A change is kept if the call still fails. If it then passes, what the change removed is a condition."""

    def __init__(self, call: Call, failure: Failure, judge: Callable[[Call], Finding]) -> None:
        self.call, self.failure, self._judge = call, failure, judge
        self.conditions: set[str] = set()

    def run(self) -> None:
        is_exact = self.call.mode == "error" or traits.reads_storage(self.call.operator)
        if not is_exact:
            # Sizes first, so that the other attempts are cheap.
            if shrink.may_cut(self.call) and signature(self.failure)[0] != "distribution":
                self._vary_sizes()
            for fact, change in self._changes():
                if fact in facts.parse(facts_of(self.call)).words:
                    is_mended = self._mends(change)
                    # An option that names a method, and cannot be dropped, chooses the kernel.
                    if is_mended or (is_mended is None and fact.startswith("with:") and "=" in fact):
                        self.conditions.add(fact)
        words = facts.parse(facts_of(self.call)).words
        self.conditions |= {one for one in words if one in (*facts.FIXED, "invalid") or one.startswith("into=")}

    def _mends(self, change: Callable[[Call], Call]) -> bool | None:
        """None if the change makes no valid call."""
        with suppress(RuntimeError, TypeError, ValueError, IndexError):
            candidate = change(self.call)
            finding = self._judge(candidate)
            if isinstance(finding, Wrong | Refused) and signature(finding) == signature(self.failure):
                self.call, self.failure = candidate, finding
                return False
            return None if isinstance(finding, LeftOut) else True
        return None

    def _vary_sizes(self) -> None:
        # A rare value that goes wrong must not pass for a size that does.
        for alone in shrink.one_element(self.call, self.failure) if isinstance(self.failure, Wrong) else ():
            self._mends(lambda _: alone)  # noqa: B023 - it is called at once
        for size in self._sizes()[:_MOST_SIZES]:
            self._mends(partial(_resized, size, _SHORT))
        for bound in reversed(facts.LENGTHS):
            if (length := longest_loop(self.call)) > bound and (sizes := self._sizes()):
                if self._mends(partial(_resized, sizes[0], max(1, sizes[0] * bound // length))):
                    self.conditions.add(f"over={bound}")
                if longest_loop(self.call) == length:
                    return

    def _sizes(self) -> list[int]:
        return sorted({size for one in self.call.tensors for size in one.shape if size > 2 * _SHORT}, reverse=True)

    def _changes(self) -> Iterator[tuple[str, Callable[[Call], Call]]]:
        yield "non-contiguous", partial(replace, layout="contiguous", views=())
        yield "non-finite", _finite
        yield "ignored-targets", _without_ignored_targets
        yield "out", _returning
        yield "in-place", _functional
        yield "backward", _forward
        if (dtype := facts.parse(facts_of(self.call)).value("dtype")) != "float32":
            yield f"dtype={dtype}", _in_float32
        # From the last, since the views and places of a call are those of its first tensors.
        for option in reversed(list(options_of(self.call))):
            yield option.fact, option.without


def _resized(size: int, length: int, call: Call) -> Call:
    return remade(call, partial(shrink.cut, size, 0, length))


def _finite(call: Call) -> Call:
    finite = call.with_tensors(lambda one: one.nan_to_num(0.25, 0.75, -0.75) if one.is_floating_point() else one)
    return replace(finite, non_finite=False)


def _without_ignored_targets(call: Call) -> Call:
    return call.with_tensors(lambda one: one if one.is_floating_point() else one.clamp_min(0))


def _returning(call: Call) -> Call:
    return replace(call, kwargs={name: one for name, one in call.kwargs.items() if name != "out"}, mode="forward")


def _functional(call: Call) -> Call:
    if call.kwargs.get("inplace"):
        return replace(call, kwargs=call.kwargs | {"inplace": False}, mode="forward")
    name = getattr(call.function, "__name__", "").removesuffix("_")
    if name.startswith("_") or not (function := getattr(Tensor, name, None)):
        raise ValueError(f"{call.operator} has no functional form")
    return replace(call, function=function, mode="forward")


def _forward(call: Call) -> Call:
    plain = remade(call, Tensor.clone)
    for tensor in plain.tensors:
        tensor.requires_grad_(False)
    return replace(plain, mode="forward", upstream=None)


def _in_float32(call: Call) -> Call:
    main = main_dtype(call)

    def widened(tensor: Tensor) -> Tensor:
        if not (tensor.dtype == main or is_inexact(tensor.dtype)):
            return tensor
        return (tensor.real if tensor.is_complex() else tensor).to(torch.float32, copy=True)

    return replace(remade(call, widened), autocast=None)
