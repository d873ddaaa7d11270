"""The policies for many calls in a row: a whole step, and a course of training."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from torchvet.backend.capabilities import Float32Precision
from torchvet.calls.call import Wrong, is_inexact
from torchvet.oracle.judge import Policy, Tensors, judge, largest, sizes_of, widen
from torchvet.oracle.tolerance import Arithmetic, tolerance

GRADIENT = "the gradient of "
# The device may err this many times as much as the CPU does on the same inputs.
_CPU_ERROR_FACTOR = 8
# It may stray this many times as far as the CPU does when its weights are off by a rounding error.
_SENSITIVITY_FACTOR = 4
# However sensitive the model, an answer that is off by more is no answer.
_MOST_ERROR = 0.75
# A gradient below this share of the typical one is nothing but the rounding of its terms.
_CANCELLED = 1e-4


@dataclass(frozen=True)
class Rounding:
    """What a computation does that rounds."""

    precision: Float32Precision
    uses: Arithmetic | None = None
    # The number of layers.
    depth: int = 1
    # By default, each answer's own.
    dtype: torch.dtype | None = None

    def tolerance(self, dtype: torch.dtype) -> float:
        return tolerance(self.dtype or dtype, self.precision, self.uses, self.depth)


class StepPolicy(Policy):
    """For a smooth computation. `precise` runs it on the CPU in float64."""

    def __init__(self, expected: Tensors, rounding: Rounding, precise: Callable[[], Tensors] | None = None) -> None:
        super().__init__(expected)
        self._rounding, self._precise = rounding, precise

    @cached_property
    def _truth(self) -> Tensors:
        return self._precise() if self._precise else self.expected

    def truth(self, name: str) -> Tensor:
        return widen(self._truth[name])

    def tolerance(self, name: str, dtype: torch.dtype, *, thorough: bool) -> float:
        return self._rounding.tolerance(dtype)

    def scale(self, name: str, *, thorough: bool) -> float:
        typical = _mean_size((self._truth if thorough else self.expected)[name])
        # Where terms cancel, as in the gradient of a bias before a normalisation, even the CPU has only noise.
        if thorough and typical < self._cpu_error(name) / 1000:
            typical = max(map(_mean_size, self._truth.values()))
        # A chain of products hands a small element the errors of large ones.
        return typical * (2 if self._rounding.uses and self._rounding.depth > 2 else 1)

    def noise(self, name: str, dtype: torch.dtype) -> Tensor | float:
        return _CPU_ERROR_FACTOR * self._cpu_error(name)

    def _cpu_error(self, name: str) -> float:
        return largest(widen(self.expected[name]) - self.truth(name))


class WorkloadPolicy(StepPolicy):
    """For the step of any model. At a kink, as in ReLU, a rounding difference switches a gradient on or off.

    So the noise comes from `nudged`: the CPU's answers when its weights are off by a rounding error.
    """

    def __init__(self, expected: Tensors, rounding: Rounding, nudged: Callable[[], Iterable[Tensors]]) -> None:
        super().__init__(expected, rounding)
        self._nudged = nudged

    def scale(self, name: str, *, thorough: bool) -> float:
        return super().scale(name, thorough=thorough) + self._floor(name)

    def noise(self, name: str, dtype: torch.dtype) -> float:
        return _SENSITIVITY_FACTOR * self._changes[name][0]

    def objection(self, name: str, values: Tensor) -> str:
        """One switched gradient widens the bounds of all elements, so their errors are added up too."""
        expected = self.expected[name]
        size = _norm(expected) + self._floor(name) * math.sqrt(expected.numel()) or 1.0
        error, allowed = _norm(widen(values) - expected) / size, self._rounding.tolerance(values.dtype)
        if error > allowed:
            allowed = min(_MOST_ERROR, allowed + _SENSITIVITY_FACTOR * self._changes[name][1] / size)
        if error > allowed:
            return f"{name} differs from the CPU's by {error:.2g} of its size, where {allowed:.2g} is allowed"
        return ""

    def _floor(self, name: str) -> float:
        """Where terms cancel, the other gradients set the scale."""
        if not name.startswith(GRADIENT):
            return 0.0
        own = _norm(self.expected[name]) / math.sqrt(max(1, self.expected[name].numel()))
        return self._typical_gradient * (1.0 if own < _CANCELLED * self._typical_gradient else 0.01)

    @cached_property
    def _typical_gradient(self) -> float:
        gradients = [values for name, values in self.expected.items() if name.startswith(GRADIENT)]
        return math.hypot(*map(_norm, gradients)) / math.sqrt(max(1, sum(map(torch.numel, gradients))))

    @cached_property
    def _changes(self) -> dict[str, tuple[float, float]]:
        """For each answer, the largest change of an element and of the whole."""
        worst = dict.fromkeys(self.expected, (0.0, 0.0))
        for answers in self._nudged():
            for name, expected in self.expected.items():
                if name in answers and answers[name].shape == expected.shape:
                    change = answers[name] - expected
                    worst[name] = max(worst[name][0], largest(change)), max(worst[name][1], _norm(change))
        return worst


class CoursePolicy(StepPolicy):
    """For weights after some steps. Their changes are judged: beside the weights, no training at all might pass.

    `trained` are the CPU's weights, and `rounding` is that of one step.
    """

    def __init__(self, start: Tensors, trained: Tensors, rounding: Rounding, steps: int = 1) -> None:
        self._start, self._steps = start, steps
        super().__init__(self._changes(trained), replace(rounding, depth=rounding.depth * steps))

    def judge(self, weights: Tensors) -> Wrong | None:
        return judge(self._changes(weights), self)

    def noise(self, name: str, dtype: torch.dtype) -> Tensor:
        """Each step rounds the weight that it is added to."""
        start = self._start[name.removeprefix("the change of ")]
        return self._steps * torch.finfo(start.dtype).eps * sizes_of(start)

    def _changes(self, weights: Tensors) -> Tensors:
        return {f"the change of {name}": widen(one.detach().cpu()) - self._start[name] for name, one in weights.items()}


def _mean_size(values: Tensor) -> float:
    sizes = sizes_of(values if is_inexact(values.dtype) else values.double())
    # Zeros say nothing of the terms: most rows of an embedding's gradient have had none.
    return float(sizes.sum(dtype=torch.float64)) / max(1, int(sizes.count_nonzero()))


def _norm(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(sizes_of(values), dtype=torch.float64))
