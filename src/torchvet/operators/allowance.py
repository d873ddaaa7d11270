"""How far a sound device's values may lie from the truth, element by element."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torchvet.contract.parts import Float32Precision
from torchvet.operators import invariants, traits
from torchvet.operators.observing import (
    CPU,
    Observation,
    complex_dtypes_on_the_way,
    observe,
    observe_precisely,
    operators_called,
    widened,
    widest,
)
from torchvet.operators.trials import Trial, is_inexact
from torchvet.probes.cpu_reference import on_cpu
from torchvet.probes.precision import Arithmetic, tolerance

# The device may err this many times as much as the CPU does.
_CPU_ERROR_FACTOR = 4
# Beyond this the CPU's two answers differ by a jump, such as another branch, and not by rounding.
_JUMP = 0.05
# The CPU's own special functions have no more digits than this in float64.
_LEAST_TOLERANCE = 1e-9
_MOST_MAGNIFIED = 0.25
_NUDGE = 1e-9
_NUDGES = 8
_TERMS_PER_LAYER = 1024
_DECOMPOSITION_DEPTH = 25
_PRODUCTS = ("aten::mm", "aten::bmm", "aten::addmm", "aten::baddbmm", "aten::addbmm", "aten::matmul", "aten::addmv")
_EPS = {"full": 0.0, "tf32": 2.0**-10, "bf16": 2.0**-7}


@dataclass
class Comparison:
    # The elements that are out of bounds, and how far from the CPU's value in the same dtype each may lie.
    wrong: Tensor
    allowed: Tensor


class Reference:
    """The CPU's answers to one trial, in the trial's dtype and in float64."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.native = observe(trial, CPU)
        self._draws: list[dict[str, Tensor]] = []
        self.changed = {
            name
            for name, tensor in zip(trial.names, trial.tensors, strict=True)
            if not identical(self.native.afterwards[name], tensor.detach().to_dense())
        } - self.native.returned

    def answers(self, seen: Observation) -> dict[str, Tensor]:
        """Inputs that the CPU changes, such as running statistics, are answers too."""
        if self.trial.operator in traits.UNINITIALISED:
            return {}
        return seen.values | {f"{name} afterwards": seen.afterwards[name] for name in sorted(self.changed)}

    @cached_property
    def expected(self) -> dict[str, Tensor]:
        return self.answers(self.native)

    @cached_property
    def truth(self) -> dict[str, Tensor]:
        """Where float64 gives no answer, or one of another shape, the trial's own dtype has to do."""
        inexact = [
            tensor.dtype for tensor in (*self.trial.tensors, *self.expected.values()) if is_inexact(tensor.dtype)
        ]
        wide = observe_precisely(self._wide) if any(dtype != widest(dtype) for dtype in inexact) else None
        found = self.answers(wide) if wide else {}
        return {
            name: _widen(found[name] if name in found and found[name].shape == native.shape else native)
            for name, native in self.expected.items()
        }

    @cached_property
    def _wide(self) -> Trial:
        return widened(self.trial)

    @cached_property
    def complex_dtypes(self) -> set[torch.dtype]:
        return on_cpu(complex_dtypes_on_the_way, self.trial)

    def draws(self, count: int) -> list[dict[str, Tensor]]:
        """Of a random operator."""
        while len(self._draws) < count:
            self._draws.append(self.answers(observe(self.trial, CPU)))
        return self._draws

    def rounded_to(self, name: str) -> torch.dtype | None:
        """The dtype whose rounding an answer has, or None if it must be exact."""
        dtype = self.expected[name].dtype
        is_choice = self.trial.operator in invariants.CHOICES and self.trial.mode != "backward"
        if not is_inexact(dtype) or is_choice or self.trial.operator in traits.EXACT:
            return None
        if self.trial.operator in invariants.DECOMPOSITIONS:  # their properties are worked out in float64
            dtype = self.trial.tensors[0].dtype
        return dtype.to_real() if dtype.itemsize > 1 else None

    def errors(self, name: str, values: Tensor) -> tuple[float, float]:
        """The largest relative error of `values`, and of the CPU. An element counts as at least the typical size."""
        if self.rounded_to(name) is None or not values.numel():
            return 0.0, 0.0
        truth, size = self.truth[name], self._size(name)
        ours, theirs = (
            float(((_widen(one) - truth).abs() / size).nan_to_num(0, 0, 0).max())
            for one in (values, self.expected[name])
        )
        return ours, theirs

    def tolerance(self, dtype: torch.dtype, precision: Float32Precision | None) -> float:
        longest = max((size for tensor in self.trial.tensors for size in tensor.shape), default=1)
        terms = 1 if self.trial.elementwise or dtype.itemsize < 4 else max(1, longest // _TERMS_PER_LAYER)
        steps = _DECOMPOSITION_DEPTH if self.trial.operator in invariants.DECOMPOSITIONS else 1
        rounded = tolerance(dtype, precision, self._arithmetic, steps) if precision else 0.0
        return max(tolerance(dtype, Float32Precision(), None, max(terms, steps)), _LEAST_TOLERANCE, rounded)

    def compare(self, name: str, values: Tensor, precision: Float32Precision | None) -> Comparison:
        """Without `precision` this is the quick and strict judgement. With it, all that may excuse is worked out."""
        native, truth, dtype = self.expected[name], self.truth[name], self.rounded_to(name)
        if not is_inexact(values.dtype):  # rounding decides some comparisons, and either way is right
            return Comparison((values != native) & (values != truth), torch.zeros(values.shape))
        got, cpu = _widen(values), _widen(native)
        right = _same(got, cpu) | self._left_open(got, cpu)
        if dtype is None:
            return Comparison(~right, torch.zeros(values.shape))
        size, relative = self._size(name), self.tolerance(dtype, precision)
        cpu_error = _rounding_error(cpu, truth, size)
        if not self.trial.elementwise:  # in a sum, which element gets the error is chance
            cpu_error = cpu_error.max()
            if precision and traits.is_delicate(self.trial.operator):
                cpu_error = cpu_error.clamp(min=self._cpu_errors_nearby.get(name, 0.0))
        allowed = (relative + _CPU_ERROR_FACTOR * cpu_error) * size
        if precision:
            allowed = allowed + self._rounding_of_inputs(name, dtype, precision)
            if traits.is_delicate(self.trial.operator):
                magnified = self._coarse_error_factor(dtype, precision) * cpu_error
                allowed = allowed + magnified.clamp(max=_MOST_MAGNIFIED) * size
        right |= ((got - truth).abs() <= allowed) & truth.isfinite()
        right |= ((got - cpu).abs() <= relative * (cpu.abs() + self._floor(dtype))) & cpu.isfinite()
        right |= _same(got, _widen(truth.to(values.dtype)))
        return Comparison(~right, (allowed - cpu_error * size).nan_to_num(0, 0, 0))

    def is_drowned(self, name: str, precision: Float32Precision) -> bool:
        """Whether products in a coarser format leave nothing of an answer to judge."""
        if not traits.is_delicate(self.trial.operator) or self.rounded_to(name) != torch.float32:
            return False
        factor = self._coarse_error_factor(torch.float32, precision)
        return bool(factor) and factor * self._cpu_errors_nearby.get(name, 0.0) > _MOST_MAGNIFIED

    def _coarse_error_factor(self, dtype: torch.dtype, precision: Float32Precision) -> float:
        """The CPU's error shows how far a chain of products magnifies rounding. TF32's may be this many times it."""
        return _CPU_ERROR_FACTOR * self._product_eps(dtype, precision) / torch.finfo(dtype).eps

    def _left_open(self, got: Tensor, cpu: Tensor) -> Tensor:
        """Elements for which torch defines no one answer."""
        trial = self.trial
        is_sum = trial.non_finite and not trial.elementwise and traits.is_sum(trial.operator)
        is_open = ~cpu.isfinite() & ~got.isfinite() & (is_sum or got.is_complex())
        if trial.mode == "backward":  # 0 times infinity, where the function has no derivative
            is_open |= cpu.isnan()
        if trial.non_finite and trial.elementwise:
            operands = trial.tensors[: trial.elementwise]
            given_nan = torch.stack(operands).isnan().any(0)
            if traits.nan_is_an_accident(trial.operator):
                is_open |= cpu.isnan() & ~given_nan
            if traits.may_keep_nan(trial.operator):
                is_open |= got.isnan() & given_nan
            if traits.floors_a_quotient(trial.operator):
                is_open |= operands[0 if trial.operator == "__rmod__" else 1].isinf() & ~given_nan
        if traits.follows_a_choice(trial) and cpu.shape == trial.tensors[0].shape:
            _, inverse, counts = trial.tensors[0].detach().double().unique(return_inverse=True, return_counts=True)
            is_open |= counts[inverse] > 1
        return is_open

    def _floor(self, dtype: torch.dtype) -> float:
        """Samples hold numbers of the order of 1, so a result far below that is what is left of a cancellation."""
        return 1.0 if self.trial.elementwise else 0.25 if dtype.itemsize >= 4 else 0.03

    def _size(self, name: str) -> Tensor:
        """Each element's size, plus the typical one's: sums err in proportion to their terms."""
        sizes = self.truth[name].abs().nan_to_num(0, 0, 0)
        typical = 0.0
        if self.trial.elementwise != 1 and (telling := sizes[sizes > 1e-6]).numel():
            typical = float(telling.median())
        return sizes + max(typical, self._floor(self.rounded_to(name) or torch.float32))

    def _rounding_of_inputs(self, name: str, dtype: torch.dtype, precision: Float32Precision) -> Tensor | float:
        """What an ill-conditioned sample makes of a few roundings of each input."""
        # Kernels of single elements compute half precision in float32.
        is_fused = self.trial.elementwise and self.trial.mode != "backward" and dtype.itemsize < 4
        eps = torch.finfo(torch.float32 if is_fused else dtype).eps
        roundings = max(eps * (8 if eps < 1e-6 else 2), 2 * self._product_eps(dtype, precision))
        return self._sensitivity.get(name, 0.0) * roundings

    def _product_eps(self, dtype: torch.dtype, precision: Float32Precision) -> float:
        """The spacing of the numbers to which the trial's products round float32, or 0 if they do not."""
        if dtype != torch.float32 or not self._arithmetic:
            return 0.0
        return max(_EPS[precision.matmul], _EPS[getattr(precision, self._arithmetic)])

    @cached_property
    def _sensitivity(self) -> dict[str, Tensor]:
        """Each element's change for a relative change in the inputs. A jump, as in rounding 0.5, excuses nothing."""
        found: dict[str, Tensor] = {}
        for neighbour in _neighbours(self._wide, lambda _: _NUDGE):
            moved = observe_precisely(neighbour)
            for name, values in self.answers(moved).items() if moved else ():
                if (
                    values.dtype == widest(values.dtype)
                    and is_inexact(values.dtype)
                    and values.shape == self.truth[name].shape
                ):
                    change = (values - self.truth[name]).abs()
                    slope = torch.where(change < 1e-4 * self._size(name), change / _NUDGE, 0)
                    found[name] = torch.maximum(slope, found.get(name, slope))
        return found

    @cached_property
    def _cpu_errors_nearby(self) -> dict[str, float]:
        """Where an algorithm magnifies its own roundings, the CPU may have been lucky on the sample itself."""
        found: dict[str, float] = {}
        for neighbour in _neighbours(self.trial, lambda dtype: torch.finfo(dtype).eps):
            with suppress(Exception):  # a nudged matrix may have left the operator's domain
                other = Reference(neighbour)
                for name, cpu in other.expected.items():
                    error = float(_rounding_error(_widen(cpu), other.truth[name], other._size(name)).max())
                    found[name] = max(error, found.get(name, 0.0))
        return found

    @cached_property
    def _arithmetic(self) -> Arithmetic | None:
        """The heaviest that the CPU uses on the way, inside other kernels too."""
        if self.trial.elementwise:
            return None
        called = on_cpu(operators_called, self.trial)
        if any("convolution" in name for name in called):
            return "convolution"
        return "matmul" if any(name.startswith(_PRODUCTS) or "attention" in name for name in called) else None


def _neighbours(trial: Trial, nudge: Callable[[torch.dtype], float]) -> Iterator[Trial]:
    generator = torch.Generator().manual_seed(0)

    def nudged(tensor: Tensor) -> Tensor:
        if not is_inexact(tensor.dtype) or tensor.layout != torch.strided:
            return tensor
        noise = torch.randn(tensor.shape, generator=generator, dtype=torch.float64)
        return (tensor * (1 + nudge(tensor.dtype) * noise)).to(tensor.dtype)

    return (trial.with_tensors(nudged) for _ in range(_NUDGES))


def _rounding_error(values: Tensor, truth: Tensor, size: Tensor) -> Tensor:
    error = ((values - truth).abs() / size).nan_to_num(_JUMP)
    return torch.where(error < _JUMP, error, 0)


def identical(one: Tensor, other: Tensor) -> bool:
    """NaN equals NaN."""
    if one.shape != other.shape or one.dtype != other.dtype:
        return False
    if not is_inexact(one.dtype):
        return torch.equal(one, other)
    if one.dtype in (torch.float32, torch.float64) and torch.equal(one, other):
        return True
    return bool(_same(_widen(one), _widen(other)).all())


def _same(one: Tensor, other: Tensor) -> Tensor:
    return (one == other) | (one.isnan() & other.isnan())


def _widen(tensor: Tensor) -> Tensor:
    return tensor.to(widest(tensor.dtype))
