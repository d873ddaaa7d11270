"""From an entry's samples to the calls of one case."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor

from torchvet.calls import portable, traits
from torchvet.calls.call import CPU, OTHER_LAYOUTS, Call, LeftOut, is_inexact
from torchvet.calls.observation import observe
from torchvet.calls.options import options_of
from torchvet.results.cases import Case
from torchvet.testing.operators.catalogue import main_dtype
from torchvet.testing.operators.opinfo import Operator

Calls = Iterator[Call | LeftOut]

_FEW = {"forward": 6, "backward": 4, "out": 2, "in_place": 2, "non_finite": 2}
# Past the block sizes of kernels and past 16 bits, and a multiple of none. A random call is made many times.
_LONG, _LONG_RANDOM = 65_539, 4099
# A few samples have millions of elements, to reach 64-bit indexing.
_HUGE = 100_000
_GLANCE = 128
_SPECIAL = (math.nan, math.inf, -math.inf)
_ORDINARY = (0.0, 1.0, -2.5, 0.5)


def calls_of(case: Case, seed: int) -> Calls:
    """The smaller ones come first, so that the first to fail needs the least shrinking."""
    operator = Operator(case.operator)
    if case.form == "errors":
        yield from map(_error_call, operator.error_samples(seed))
        return
    dtype = getattr(torch, case.dtype)
    if case.dtype not in operator.dtypes:
        yield LeftOut("the CPU has no such kernel, so there is no reference")
        return
    takes_all = case.marked_all or case.dtype != main_dtype(operator.dtypes)
    samples, huge = _samples(case.operator, dtype, seed, case.form == "backward")
    if case.form == "non_finite":
        yield from _non_finite(operator, samples, len(samples) if takes_all else _FEW[case.form])
        return
    if case.form == "in_place":
        samples = [sample for sample in samples if isinstance(sample.args[0], Tensor) and not sample.broadcasts]
    chosen = samples if takes_all else _few(samples, _FEW[case.form])
    model = _most_telling([*filter(_takes_any_shape, chosen)])
    chosen = sorted([*chosen, *_missing_shapes(model, chosen, case.form)], key=lambda sample: sample.size)
    # Repeated values hide a wrong stride, so of equal samples the most varied is taken.
    telling = _most_telling(sorted(chosen, key=_variety, reverse=True))
    for place, sample in enumerate([*chosen, *_on_the_steps(model, case.form), *_long(model)]):
        call = _in_form(operator, sample, case.form)
        yield call
        if isinstance(call, Call):
            in_turn = OTHER_LAYOUTS[place % len(OTHER_LAYOUTS) :][:1] if takes_all else ()
            yield from _arranged(call, OTHER_LAYOUTS if sample is telling else in_turn)
            if sample is telling and case.form == "out":
                yield _with_out(sample, resized=True)
    if takes_all and huge:  # made again one at a time, since together they fill the memory
        for sample in operator.samples(dtype, seed, with_gradients=case.form == "backward"):
            if sample.size > _HUGE:
                yield _in_form(operator, _plain(sample), case.form)


@lru_cache(maxsize=2)
def _samples(name: str, dtype: torch.dtype, seed: int, with_gradients: bool) -> tuple[list[Call], bool]:
    """Those of ordinary size, and whether there are others."""
    ordinary, huge = [], False
    for sample in Operator(name).samples(dtype, seed, with_gradients=with_gradients):
        if sample.size > _HUGE:
            huge = True
        else:
            ordinary.append(sample)
    return sorted(ordinary, key=lambda sample: sample.size), huge


def _plain(sample: Call) -> Call:
    """With tensors that a script can write down: contiguous, and without lazy signs."""
    if sample.operator == "byte":  # negative floats would be undefined
        return sample.with_tensors(lambda tensor: tensor.abs() if tensor.is_floating_point() else tensor)
    return sample.with_tensors(_contiguous)


def _contiguous(tensor: Tensor) -> Tensor:
    if tensor.layout != torch.strided:
        return tensor
    return tensor.resolve_conj().resolve_neg().clone(memory_format=torch.contiguous_format)


def _few(samples: Sequence[Call], count: int) -> list[Call]:
    """The most telling sample, then each time the one with the most options and shapes that are new."""
    if len(samples) <= count:
        return list(samples)
    # Hundreds of samples are a product of a few options, of which an even spread holds every one.
    spread = samples[:: len(samples) // 64 * 2 + 1]
    features = {sample: _features(sample) for sample in reversed(spread)}
    chosen = [_most_telling(samples) or samples[-1]]
    seen = _features(chosen[0])
    features.pop(chosen[0], None)
    while len(chosen) < count:
        chosen.append(max(features, key=lambda sample: len(features[sample] - seen)))
        seen |= features.pop(chosen[-1])
    # A prediction needs each option to have been tried.
    options = {sample: {option.fact for option in options_of(sample)} for sample in (*chosen, *features)}
    for _ in range(count if features else 0):
        tried = set[str]().union(*(options[sample] for sample in chosen))
        if options[best := max(features, key=lambda sample: len(options[sample] - tried))] <= tried:
            break
        chosen.append(best)
    return sorted(chosen, key=lambda sample: sample.size)


def _features(sample: Call) -> set[tuple[Any, ...]]:
    found: set[tuple[Any, ...]] = {("arguments", len(sample.args), *sample.kwargs)}
    for key, value in (*enumerate(sample.args), *sample.kwargs.items()):
        if isinstance(value, Tensor):
            found.add((key, "tensor", min(value.dim(), 3), value.numel() > 0))
        elif isinstance(value, list | tuple):
            found.add((key, "sequence", len(value)))
        else:
            found.add((key, repr(value)))
    return found


def _most_telling(samples: Sequence[Call]) -> Call | None:
    """One in which a wrong stride shows: the most operands with rows and columns, and then the largest."""

    def merit(sample: Call) -> tuple[bool, int, int]:
        matrices = sum(sum(size > 1 for size in tensor.shape) > 1 for tensor in sample.tensors)
        return all(tensor.numel() for tensor in sample.tensors), min(matrices, 2), sample.size

    return max(samples, key=merit, default=None)


def _variety(sample: Call) -> int:
    dense = (tensor for tensor in sample.tensors if tensor.layout == torch.strided)
    return sum(len(set(tensor.flatten()[:_GLANCE].tolist())) for tensor in dense)


def _takes_any_shape(sample: Call) -> bool:
    return "memory_format" not in sample.kwargs


def _long(sample: Call | None) -> list[Call]:
    """OpInfo's elementwise samples all fit in a kernel's first block."""
    if sample is None or not (sample.elementwise or sample.operator in traits.ELEMENTWISE_RANDOM):
        return []
    return _refilled(sample, [(_LONG if sample.elementwise else _LONG_RANDOM,)])


def _missing_shapes(model: Call | None, chosen: Sequence[Call], form: str) -> list[Call]:
    """Some elementwise entries have only a vector, which cannot be transposed, and others only a matrix."""
    if model is None or not model.elementwise:
        return []

    def kind(shape: Sequence[int]) -> int:
        return -1 if 0 in shape else min(sum(size > 1 for size in shape), 2)

    present = {kind(sample.tensors[0].shape) for sample in chosen if sample.tensors}
    wanted: list[tuple[int, ...]] = [(5, 7), (0, 3), ()] if form == "forward" else [(5, 7)]
    return _refilled(model, [shape for shape in wanted if kind(shape) not in present])


def _refilled(sample: Call, shapes: Iterable[tuple[int, ...]]) -> list[Call]:
    """The sample in other shapes. Its own values are repeated, since they lie in the operator's domain."""

    def refill(shape: tuple[int, ...], tensor: Tensor) -> Tensor:
        size = math.prod(shape)
        return torch.cat([tensor.flatten()] * (size // tensor.numel() + 1))[:size].reshape(shape).clone()

    if not all(tensor.numel() for tensor in sample.tensors):
        return []
    return [replace(sample.with_tensors(partial(refill, shape)), broadcasts=False) for shape in shapes]


def _on_the_steps(sample: Call | None, form: str) -> list[Call]:
    """Random floats never hit the whole numbers and halves at which rounding and comparing are decided."""
    if sample is None or form != "forward" or not (sample.elementwise and traits.has_steps(sample.operator)):
        return []
    grid = torch.arange(-7, 8) / 2
    columns = iter(torch.cartesian_prod(grid, grid[grid != 0]).t())
    return (
        [sample.with_tensors(lambda old: next(columns).to(old.dtype))] if sample.tensors[0].is_floating_point() else []
    )


def _in_form(operator: Operator, sample: Call, form: str) -> Call | LeftOut:
    sample = _plain(sample)
    if sample.operator == "as_strided.partial_views":  # its samples reach beyond the input
        sample = replace(sample, layout="offset")
    if form == "out":
        return _with_out(sample)
    if form == "in_place":
        assert operator.in_place
        return replace(sample, function=operator.in_place, mode="in_place")
    return replace(sample, mode="backward") if form == "backward" else sample


def _with_out(sample: Call, *, resized: bool = False) -> Call | LeftOut:
    try:
        result = observe(sample, CPU).result
    except Exception:
        return LeftOut("the CPU refuses the sample")

    def blank(output: Tensor) -> Tensor:
        # Not zeros, which a kernel that adds to its output would get away with.
        return torch.ones(0 if resized else output.shape, dtype=output.dtype)

    outputs = portable.leaves(result)
    if not all(isinstance(output, Tensor) and output.layout == torch.strided for output in outputs):
        return LeftOut("the result is no dense tensor")
    out = blank(result) if isinstance(result, Tensor) else tuple(map(blank, outputs))
    return replace(sample, kwargs={**sample.kwargs, "out": out}, mode="out")


def _arranged(call: Call, layouts: Iterable[Any]) -> Iterator[Call]:
    if traits.reads_storage(call.operator) or call.has_fixed_layout:
        return
    for layout in layouts:
        arranged = replace(call, layout=layout)
        if any(map(arranged.arrangement, arranged.tensors)):
            yield arranged


def _non_finite(operator: Operator, samples: Sequence[Call], count: int) -> Calls:
    if reason := traits.why_not_non_finite(operator.name):
        yield LeftOut(reason)
        return
    samples = [sample for sample in samples if sample.tensors and sample.tensors[0].is_floating_point()]
    if not samples:
        yield LeftOut("the operator takes no floating-point tensor")
        return
    if tabled := [one for one in samples if one.elementwise == len(one.tensors) and _takes_any_shape(one)]:
        # Samples that differ only in their tensors give the same table.
        tables = {str(table): table for table in map(_table, tabled)}
        for table in _few(list(tables.values()), count):
            yield table
            yield from _arranged(table, ["strided"])
            if operator.has_out:
                yield _with_out(table)
            if operator.in_place:
                yield _in_form(operator, table, "in_place")
        return
    samples = list(map(_plain, _few([sample for sample in samples if sample.tensors[0].numel() > 2], count)))
    if operator.is_reduction or traits.is_sum(operator.name) or (samples and all(map(_only_moves, samples))):
        yield from (_planted(sample, values) for sample in samples for values in (_SPECIAL[:1], _SPECIAL[1:]))
    else:
        yield LeftOut("where NaN and infinities spread depends on the algorithm")


def _table(sample: Call) -> Call:
    """Each special value against each other value. Repeated, since a kernel's tail may take another path."""
    rows = itertools.product((*_SPECIAL, *_ORDINARY), repeat=sample.elementwise)
    special = [row for row in rows if not all(map(math.isfinite, row))]
    columns = iter(zip(*special * -(-40 // len(special)), strict=True))
    return replace(sample.with_tensors(lambda old: torch.tensor(next(columns)).to(old.dtype)), non_finite=True)


def _planted(sample: Call, values: Sequence[float]) -> Call:
    planted = _plain(sample)
    flat = planted.tensors[0].view(-1)
    for place, value in enumerate(values, start=1):
        flat[len(flat) * place // 3] = value
    return replace(planted, non_finite=True)


def _only_moves(sample: Call) -> bool:
    """Whether the operator copies or picks values, and computes none."""
    if any(tensor.layout != torch.strided for tensor in sample.tensors):
        return False
    try:
        seen = observe(sample, CPU)
    except Exception:
        return False
    numbers = [leaf for leaf in portable.leaves([sample.args, [*sample.kwargs.values()]]) if type(leaf) in (int, float)]
    dtype = sample.tensors[0].dtype
    given = [tensor.flatten() for tensor in sample.tensors if tensor.dtype == dtype]
    known = torch.cat([*given, torch.tensor([0, 1, *numbers], dtype=torch.float64).to(dtype)]).double()
    floats = [values for values in seen.values.values() if values.is_floating_point()]
    return not seen.drew and all(bool(torch.isin(values.double(), known).all()) for values in floats)


def _error_call(sample: Call) -> Call | LeftOut:
    plain = (Tensor, int, float, complex, str, slice, torch.dtype, torch.device, torch.layout, torch.memory_format)
    leaves = portable.leaves([sample.args, [*sample.kwargs.values()]])
    if not all(isinstance(leaf, plain) for leaf in leaves) or not all(tensor.is_cpu for tensor in sample.tensors):
        return LeftOut("an argument is an object that cannot be moved to the device")
    if sample.size > _HUGE:
        return LeftOut("the error needs a tensor too large to copy")
    call = _plain(sample)
    refusal = _refusal(call)
    if refusal is None or "memory location" in refusal:
        return LeftOut("the error lies in tensors that overlap in memory, which a backend may cope with")
    if "not implemented for" in refusal:
        return LeftOut("a device may have more dtypes than the CPU")
    harmless = call.with_tensors(
        lambda old: torch.full_like(old, 0.5) if is_inexact(old.dtype) else old.new_zeros(old.shape)
    )
    if _refusal(harmless) != refusal or _refusal(harmless.with_tensors(torch.ones_like)) != refusal:
        return LeftOut("the error lies in a tensor's values, which a GPU reports late or by stopping")
    return call


def _refusal(call: Call) -> str | None:
    try:
        observe(call, CPU)
    except Exception as error:
        return str(error)
    return None
