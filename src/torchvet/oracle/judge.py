"""The one rule by which a device's tensors are judged. docs/judge.md explains it.

Names, dtypes and shapes must be the CPU's. Integers must be equal. A float is right if

    |value - truth| <= tolerance * (|truth| + scale) + noise

A policy supplies the truth and the three terms. The CPU's float64 run is made only for a value that is not already
within the tolerance of the CPU's answer in the same dtype.
"""

from __future__ import annotations

from collections.abc import Mapping

import numpy
import torch
from torch import Tensor

from torchvet.calls.call import Wrong, dtype_name, is_inexact, widest

Tensors = Mapping[str, Tensor]


class Mismatch(AssertionError):
    """The device's answer is wrong."""


class Policy:
    """The CPU's answers to one computation, and how far a sound device may be from them. This one allows nothing."""

    def __init__(self, expected: Tensors) -> None:
        self.expected = expected

    def truth(self, name: str) -> Tensor:
        """The answer in float64."""
        return widen(self.expected[name])

    def tolerance(self, name: str, dtype: torch.dtype, *, thorough: bool) -> float | None:
        """The relative error that is allowed, or None if the answer must be exact.

        Here and in `scale`, `thorough` asks for the full figure. The quick one is cheaper, and no larger.
        """
        return None

    def scale(self, name: str, *, thorough: bool) -> float:
        """The size of the terms behind an element. A sum errs in proportion to them, however little is left."""
        return 0.0

    def noise(self, name: str, dtype: torch.dtype) -> Tensor | float:
        """What rounding does to this very answer, as measured on the CPU."""
        return 0.0

    def left_open(self, name: str, values: Tensor) -> Tensor | bool:
        """The elements for which torch defines no single answer."""
        return False

    def objection(self, name: str, values: Tensor) -> str:
        """What is wrong with a tensor as a whole, although each element is within its bounds."""
        return ""


def judge(seen: Tensors, policy: Policy, *, dtypes: bool = True) -> Wrong | None:
    """The first thing that is wrong with these CPU copies of the device's tensors."""
    if odd := sorted(seen.keys() ^ policy.expected.keys()):
        return Wrong("count", f"{odd[0]} is {'unexpected' if odd[0] in seen else 'missing'}")
    narrowed = None
    for name, values in seen.items():
        expected = policy.expected[name]
        if wrong := wrong_form(name, values, expected, dtypes=dtypes):
            if not is_narrowed(values, expected):
                return wrong
            narrowed = narrowed or wrong
    differing = (name for name, values in seen.items() if not identical(values, policy.expected[name]))
    return next(filter(None, (_wrong_values(name, seen[name], policy) for name in differing)), narrowed)


def is_narrowed(values: Tensor, expected: Tensor) -> bool:
    """An int64 that became int32 may only block a check. So that is said last, and hides no wrong value."""
    return (values.dtype, expected.dtype, values.shape) == (torch.int32, torch.int64, expected.shape)


def require(wrong: Wrong | None) -> None:
    if wrong:
        raise Mismatch(wrong.message)


def wrong_form(name: str, values: Tensor, expected: Tensor, *, dtypes: bool = True) -> Wrong | None:
    if dtypes and values.dtype != expected.dtype:
        return Wrong("form", f"{name} has dtype {dtype_name(values.dtype)}, not {dtype_name(expected.dtype)}", name)
    if values.shape != expected.shape:
        return Wrong("form", f"{name} has shape {tuple(values.shape)}, not {tuple(expected.shape)}", name)
    return None


def identical(one: Tensor, other: Tensor) -> bool:
    """NaN equals NaN."""
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    one, other = _computable(one), _computable(other)
    return torch.equal(one, other) or (is_inexact(one.dtype) and bool(_same(one, other).all()))


def widen(tensor: Tensor) -> Tensor:
    return tensor.to(widest(tensor.dtype))


def sizes_of(tensor: Tensor) -> Tensor:
    """Each element's size, with 0 for NaN and infinities."""
    return _computable(tensor).abs().nan_to_num(0, 0, 0)


def largest(tensor: Tensor) -> float:
    return float(sizes_of(tensor).max()) if tensor.numel() else 0.0


def _wrong_values(name: str, values: Tensor, policy: Policy) -> Wrong | None:
    wrong, allowed = _out_of_bounds(name, values, policy)
    if count := int(wrong.sum()):
        return _describe(name, count, wrong, allowed, values, policy.expected[name])
    objection = policy.objection(name, values)
    return Wrong("values", objection, name) if objection else None


def _out_of_bounds(name: str, values: Tensor, policy: Policy) -> tuple[Tensor, Tensor]:
    """The elements that are wrong, and how far from the CPU's answer each may be. Cheap excuses are tried first."""
    got, cpu, nothing = _computable(values), _computable(policy.expected[name]), torch.zeros(())
    right = _same(got, cpu)
    if not is_inexact(values.dtype) or policy.tolerance(name, values.dtype, thorough=False) is None:
        return ~(right | policy.left_open(name, got)), nothing
    distance, size = (got - cpu).abs(), cpu.abs() + policy.scale(name, thorough=False)
    for thorough in (False, True):
        tolerance = policy.tolerance(name, values.dtype, thorough=thorough) or 0.0
        right |= (distance <= tolerance * size) & size.isfinite()
        if right.all():
            return ~right, nothing
    got, truth = widen(got), policy.truth(name)
    allowed = tolerance * (sizes_of(truth) + policy.scale(name, thorough=True)) + policy.noise(name, values.dtype)
    right |= ((got - truth).abs() <= allowed) & truth.isfinite()
    right |= (distance <= allowed) & truth.isnan() & cpu.isfinite()  # the float64 kernel failed
    # An infinity is right only where the truth is one too, or is too large for the dtype.
    right |= _same(got, widen(truth.to(values.dtype))) | policy.left_open(name, got)
    return ~right, torch.maximum(allowed - sizes_of(cpu - truth), tolerance * sizes_of(size))


def _describe(name: str, count: int, wrong: Tensor, allowed: Tensor, values: Tensor, expected: Tensor) -> Wrong:
    distance = (values.to(torch.complex128) - expected.to(torch.complex128)).abs().nan_to_num(1e200, 1e200)
    allowed = allowed.expand(values.shape)
    worst = int(torch.where(wrong, distance / allowed.double().clamp(min=1e-100), -1).flatten().argmax())
    index = tuple(int(position) for position in numpy.unravel_index(worst, values.shape))
    most = float(allowed.max())
    # One bound serves a script if it fails the worst element, and none that is right.
    is_only_there = bool(distance[index] <= 2 * most or ((distance > most) & ~wrong).any())
    message = (
        f"{name} is wrong in {count} of {values.numel()} elements: "
        f"at {list(index)} it is {_number(values[index])}, not {_number(expected[index])}"
    )
    message += f", where an error of {float(allowed[index]):.2g} is allowed" if allowed[index] else ""
    return Wrong("values", message, name, index, float(allowed[index]) if is_only_there else most, is_only_there)


def _number(element: Tensor) -> str:
    value = element.item()
    return str(value) if isinstance(value, int) or element.dtype.itemsize > 4 else f"{value:.9g}"


def _computable(tensor: Tensor) -> Tensor:
    """The CPU lacks most operators for the narrow dtypes."""
    if not is_inexact(tensor.dtype) or tensor.dtype.to_real().itemsize >= 4:
        return tensor
    return tensor.to(torch.complex64 if tensor.is_complex() else torch.float32)


def _same(one: Tensor, other: Tensor) -> Tensor:
    return (one == other) | (one.isnan() & other.isnan())
