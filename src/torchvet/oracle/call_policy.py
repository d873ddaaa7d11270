"""The policy for one call of an operator. Every bound follows the data, since real gradients have any size."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

import torch
from torch import Tensor

from torchvet.backend.capabilities import Float32Precision
from torchvet.calls import invariants, portable, traits
from torchvet.calls.call import CPU, Call, Wrong, is_inexact, widest
from torchvet.calls.observation import Observation, observe, observe_precisely, reference_of, widened
from torchvet.oracle import fused_encoder
from torchvet.oracle.judge import Policy, identical, is_narrowed, judge, largest, sizes_of, widen, wrong_form
from torchvet.oracle.tolerance import Arithmetic, arithmetic_of, tolerance
from torchvet.worker.cpu_reference import on_cpu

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
# A recurrent layer rounds its state at each step, and its gates forget the errors of earlier ones.
_RECURRENT_DEPTH = 12
# Fewer elements may all lie where the function is near 0, and say nothing of its terms.
_FEW_ELEMENTS = 16
# Attention masks are -1e4, -1e9, or the dtype's least number.
_LEAST_MASK = 9e3
_EPS = {"full": 0.0, "tf32": 2.0**-10, "bf16": 2.0**-7}


class CallPolicy(Policy):
    """Making one runs the call on the CPU, and raises what that raises. `precision` is asked only when needed."""

    def __init__(self, call: Call, precision: Callable[[], Float32Precision]) -> None:
        self.call, self._precision, self._entry = reference_of(call), precision, traits.entry_of(call)
        self.original, self._autocast = call, call.autocast
        try:
            self.native = observe(self.call, CPU)
        except RuntimeError as error:
            if "not implemented for" not in str(error):
                raise
            self.call = reference_of(call, lacks_kernel=True)
            self.native = observe(self.call, CPU)
        changed = {
            name
            for name, tensor in zip(call.names, call.tensors, strict=True)
            if not identical(self.native.afterwards[name], tensor.detach().to_dense())
        }
        self.changed = (changed | call.written) - self.native.returned
        self._scales: dict[str, float] = {}
        super().__init__(self.answers(self.native))

    def answers(self, seen: Observation) -> dict[str, Tensor]:
        """What is compared. Inputs that the CPU changes, such as running statistics, are answers too."""
        if self._entry in traits.UNINITIALISED:
            return {}
        found = seen.values | {f"{name} afterwards": seen.afterwards[name] for name in sorted(self.changed)}
        # Which operators autocast lowers is each backend's choice.
        return {name: one.float() if one.dtype == self._autocast else one for name, one in found.items()}

    def judge(self, seen: Observation) -> Wrong | None:
        if wrong := self.judge_form(seen, allows_narrowing=True):
            return wrong
        try:
            answers = self.answers(seen)
        except (RuntimeError, IndexError, AssertionError) as error:  # from an invariant
            return Wrong("values", f"its outputs are not valid: {error}".partition("\n")[0], next(iter(self.expected)))
        wrong = judge(answers, self)
        if (not wrong or wrong.kind == "form") and (narrowed := self.judge_form(seen)):
            return narrowed
        if wrong and self.call.function is fused_encoder.OPERATOR:
            other = CallPolicy(replace(self.call, function=fused_encoder.with_tanh_gelu), self._precision)
            return other.judge(seen) and wrong
        return wrong and replace(wrong, kind="values")

    def judge_form(self, seen: Observation, *, allows_narrowing: bool = False) -> Wrong | None:
        """All but the values: the outputs' number, dtypes and shapes, and that nothing else was written."""
        if len(seen.outputs) != len(self.native.outputs):
            return Wrong("count", f"there are {len(seen.outputs)} outputs, not {len(self.native.outputs)}")
        for name, output in seen.outputs.items():
            expected = self.native.fetched[name]
            # A backend that builds graphs may promise one shape, and deliver another.
            for tensor in (output, seen.fetched[name]) if isinstance(output, Tensor) else (seen.fetched[name],):
                is_excused = allows_narrowing and is_narrowed(tensor, expected)
                if not is_excused and (wrong := wrong_form(name, tensor, expected, dtypes=not self._autocast)):
                    return wrong
        for name, values in seen.afterwards.items():
            if name not in self.changed and name not in self.native.returned:
                before = self.native.afterwards[name] if name in self.call.names else portable.filler(values)
                # No operator changes an input's dtype. A device that narrows int64 has done so on the way there.
                if not identical(values.to(before.dtype) if values.dtype == torch.int32 else values, before):
                    return Wrong("changed", f"{name} was changed", name)
        return None

    def errors(self, name: str, values: Tensor) -> tuple[float, float]:
        """The largest error of `values` and of the CPU, each relative to an element's size plus the scale."""
        if self._rounded_to(name) is None or values.shape != self.expected[name].shape:
            return 0.0, 0.0
        truth, size = self.truth(name), self._size(name)
        return largest((widen(values) - truth) / size), largest((widen(self.expected[name]) - truth) / size)

    def is_ill_conditioned(self, name: str) -> bool:
        """Whether products in a coarser format, such as TF32, leave nothing of an answer to judge."""
        if not traits.is_delicate(self._entry) or self._rounded_to(name) != torch.float32:
            return False
        factor = self._coarse_error_factor(torch.float32)
        return bool(factor) and factor * self._cpu_errors_nearby.get(name, 0.0) > _MOST_MAGNIFIED

    def coarse_neighbours(self) -> Iterator[Call]:
        """The call with its inputs off by as much as its products round them, if those use a format such as TF32."""
        eps = self._product_eps(torch.float32)
        return _neighbours(self.call, lambda dtype: eps * (dtype == torch.float32)) if eps else iter(())

    # The terms of the rule

    def truth(self, name: str) -> Tensor:
        return self._truth[name]

    def tolerance(self, name: str, dtype: torch.dtype, *, thorough: bool) -> float | None:
        if (rounded_to := self._rounded_to(name)) is None:
            return None
        layers = 1 if rounded_to.itemsize < 4 else max(1, self._length(name) // _TERMS_PER_LAYER)
        steps = _DECOMPOSITION_DEPTH if self._entry in invariants.DECOMPOSITIONS else 1
        if self._entry in ("lstm", "gru"):
            steps = _RECURRENT_DEPTH
        coarse = tolerance(rounded_to, self._precision(), self._arithmetic, steps) if thorough else 0.0
        return max(tolerance(rounded_to, Float32Precision(), None, max(layers, steps)), _LEAST_TOLERANCE, coarse)

    def scale(self, name: str, *, thorough: bool) -> float:
        if not thorough:
            return self._scale_of(name, self.expected[name], 0.0)
        if name not in self._scales:
            truth, dtype = self.truth(name), self._rounded_to(name) or torch.float32
            cpu_error = largest(self._as_rounded[name] - truth)
            # An error that is large for the result shows that larger terms have cancelled, as in 1 - tanh(x)**2.
            terms = cpu_error / torch.finfo(dtype).eps
            floats = [one.detach().to_dense() for one in self.call.tensors if is_inexact(one.dtype)]
            operands = math.prod(min(1.0, largest(one) or 1.0) for one in floats)
            if truth.numel() < _FEW_ELEMENTS or largest(truth) <= max(8 * cpu_error, 1e-12 * operands):
                terms = max(terms, operands)
            self._scales[name] = self._scale_of(name, truth, terms)
        return self._scales[name]

    def noise(self, name: str, dtype: torch.dtype) -> Tensor | float:
        rounded_to, size = self._rounded_to(name) or dtype, self._size(name)
        cpu_error = self._cpu_error(name)
        if not self.call.elementwise:  # in a sum, which element gets the error is chance
            cpu_error = cpu_error.max()
        noise = _CPU_ERROR_FACTOR * cpu_error
        if traits.is_delicate(self._entry):
            cpu_error = cpu_error.clamp(min=self._cpu_errors_nearby.get(name, 0.0))
            magnified = (self._coarse_error_factor(rounded_to) * cpu_error).clamp(max=_MOST_MAGNIFIED)
            noise = _CPU_ERROR_FACTOR * cpu_error + magnified
        inputs = self._sensitivity.get(name, 0.0) * self._rounding_of_inputs(name, rounded_to)
        return noise * size + inputs + torch.finfo(self._autocast or dtype).tiny  # some devices flush denormals

    def left_open(self, name: str, values: Tensor) -> Tensor | bool:
        if not is_inexact(values.dtype):  # rounding decides some comparisons, and either way is right
            return values == self.truth(name)
        call, cpu = self.call, widen(self.expected[name])
        is_sum = call.non_finite and not call.elementwise and traits.is_sum(call.operator)
        is_sum |= traits.may_sum(call)
        is_open = ~cpu.isfinite() & ~values.isfinite() & (is_sum or values.is_complex())
        if self._autocast:  # as when a mask holds float32's least number
            is_open |= values.isinf() & (values == cpu.to(self._autocast))
        if call.mode == "backward":  # 0 times infinity, where the function has no derivative
            is_open |= cpu.isnan()
        if call.non_finite and call.elementwise:
            operands = call.tensors[: call.elementwise]
            given_nan = torch.stack(operands).isnan().any(0)
            if traits.nan_is_an_accident(call.operator):
                is_open |= cpu.isnan() & ~given_nan
            if traits.may_keep_nan(call.operator):
                is_open |= values.isnan() & given_nan
            if traits.floors_a_quotient(call.operator):
                is_open |= operands[0 if call.operator == "__rmod__" else 1].isinf() & ~given_nan
        if (kink := traits.open_kink(call)) and name.startswith("the gradient"):
            is_open |= call.tensors[0].detach().abs() == kink
        is_gradient = call.mode != "backward" or name.startswith("the gradient")
        if is_gradient and traits.follows_a_choice(call) and cpu.shape == call.tensors[0].shape:
            is_open |= self._moved_among_ties(name, values)
        return is_open

    def _moved_among_ties(self, name: str, values: Tensor) -> Tensor:
        """Equal inputs may share their gradient in any way, but its sum must stay the same."""
        _, groups, counts = self.call.tensors[0].detach().double().unique(return_inverse=True, return_counts=True)
        cpu = widen(self.expected[name])
        got, expected, sizes = (groups.flatten().bincount(widen(one).flatten()) for one in (values, cpu, cpu.abs()))
        allowed = (self.tolerance(name, values.dtype, thorough=False) or 0.0) * (sizes + largest(cpu))
        is_shared: Tensor = (counts > 1) & (((got - expected).abs() <= allowed) | ~expected.isfinite())
        return is_shared[groups]

    def _rounded_to(self, name: str) -> torch.dtype | None:
        """The dtype whose rounding an answer has, or None if it must be exact."""
        dtype = self.expected[name].dtype
        is_choice = self._entry in invariants.CHOICES and self.call.mode != "backward"
        if not is_inexact(dtype) or is_choice or self._entry in traits.EXACT:
            return None
        dtype = self._autocast or dtype
        if self._entry in invariants.DECOMPOSITIONS:  # their properties are worked out in float64
            dtype = self.call.tensors[0].dtype
        return dtype.to_real() if dtype.itemsize > 1 else None

    def _length(self, name: str) -> int:
        """The most terms that an element may be the sum of."""
        results = max(1, self.expected[name].numel())
        lengths = (length for tensor in self.call.tensors for length in (*tensor.shape, tensor.numel() // results))
        return 1 if self.call.elementwise else max(lengths, default=1)

    def _scale_of(self, name: str, answer: Tensor, terms: float) -> float:
        """The median element, or a share of the largest term if that is more.

        The largest term counts as 1 at most, so that a few huge elements excuse nothing.
        """
        sizes = sizes_of(answer).flatten()
        top, is_half = largest(sizes), (self._rounded_to(name) or torch.float32).itemsize < 4
        floor = min(1.0, max(top, terms)) * (1.0 if self.call.elementwise else 0.03 if is_half else 0.25)
        if self.call.elementwise == 1:
            return floor
        sizes = sizes[sizes > 1e-6 * min(1.0, top)]
        sizes = sizes[:: len(sizes) // 100_003 + 1]
        # A mask of huge numbers may cover most of a tensor.
        unmasked = sizes[sizes < max(_LEAST_MASK, 0.99 * top)]
        return max(floor, float((unmasked if len(unmasked) else sizes).median()) if len(sizes) else 0.0)

    def _size(self, name: str) -> Tensor:
        return sizes_of(self.truth(name)) + self.scale(name, thorough=True)

    def _cpu_error(self, name: str) -> Tensor:
        error = ((self._as_rounded[name] - self.truth(name)).abs() / self._size(name)).nan_to_num(_JUMP)
        return torch.where(error < _JUMP, error, 0)

    def _rounding_of_inputs(self, name: str, dtype: torch.dtype) -> float:
        """The relative change in the inputs that a sound kernel's roundings amount to."""
        # Kernels of single elements compute half precision in float32, but not always in their backward pass.
        is_fused = self.call.elementwise and "backward" not in f"{self.call.mode} {self.call.operator}"
        stored = 2 * torch.finfo(dtype).eps if dtype.itemsize < 4 and not is_fused else 0.0
        accumulator = torch.finfo(torch.promote_types(dtype, torch.float32)).eps
        summed = 8 * accumulator * math.sqrt(max(1, self._length(name) / 16))
        return max(stored, summed, 2 * self._product_eps(dtype))

    def _coarse_error_factor(self, dtype: torch.dtype) -> float:
        """The CPU's error shows how far a chain of products magnifies rounding. TF32's may be this many times it."""
        return _CPU_ERROR_FACTOR * self._product_eps(dtype) / torch.finfo(dtype).eps

    def _product_eps(self, dtype: torch.dtype) -> float:
        """The spacing of the numbers to which the call's products round float32, or 0 if they do not."""
        if dtype != torch.float32 or not self._arithmetic:
            return 0.0
        return max(_EPS[self._precision().matmul], _EPS[getattr(self._precision(), self._arithmetic)])

    # Further runs on the CPU

    @cached_property
    def _wide(self) -> Call:
        return widened(self.call)

    @cached_property
    def _as_rounded(self) -> dict[str, Tensor]:
        """The CPU's answers in the device's precision, also where the expected ones were computed in float32."""
        found, call = dict(self.expected), self.original
        if (half := self._autocast) and self._entry in ("lstm", "gru"):
            # The CPU's autocast does not round their gates, and a device's does.
            call = replace(
                call.with_tensors(lambda one: one.to(half) if one.is_floating_point() else one), autocast=None
            )
        if self.call is not self.original:
            with suppress(Exception):
                found |= self.answers(observe(call, CPU))
        return {name: widen(values) for name, values in found.items()}

    @cached_property
    def _truth(self) -> dict[str, Tensor]:
        """Where float64 gives no answer, or one of another shape, the call's own dtype has to do."""
        dtypes = [tensor.dtype for tensor in (*self.call.tensors, *self.expected.values())]
        found = self._precise_answers(self._wide) if any(dtype != widest(dtype) for dtype in dtypes) else {}
        return {name: widen(found.get(name, native)) for name, native in self.expected.items()}

    def _precise_answers(self, wide: Call) -> dict[str, Tensor]:
        found = self.answers(seen) if (seen := observe_precisely(wide)) else {}
        return {
            name: one for name, one in found.items() if name in self.expected and one.shape == self.expected[name].shape
        }

    @cached_property
    def _sensitivity(self) -> dict[str, Tensor]:
        """Each element's change for a relative change in the inputs. A jump, as in rounding 0.5, excuses nothing."""
        if traits.sums_products(self.call.operator) and self.call.mode != "backward" and not _has_factors(self.call):
            # Three times the root of the terms' squares. Among millions of elements, nudges would miss it somewhere.
            squares = self._precise_answers(self._wide.with_tensors(torch.square))
            return {name: 3 * sizes_of(values).sqrt() for name, values in squares.items()}
        found: dict[str, Tensor] = {}
        for neighbour in _neighbours(self._wide, lambda _: _NUDGE):
            for name, values in self._precise_answers(neighbour).items():
                if values.dtype == widest(values.dtype) and is_inexact(values.dtype):
                    change = (values - self.truth(name)).abs()
                    slope = torch.where(change < 1e-4 * self._size(name), change / _NUDGE, 0)
                    found[name] = torch.maximum(slope, found.get(name, slope))
        return found

    @cached_property
    def _cpu_errors_nearby(self) -> dict[str, float]:
        """Where an algorithm magnifies its own roundings, the CPU may have been lucky on the sample itself."""
        found: dict[str, float] = {}
        for neighbour in _neighbours(self.call, lambda dtype: torch.finfo(dtype).eps):
            with suppress(Exception):  # a nudged matrix may have left the operator's domain
                other = CallPolicy(neighbour, self._precision)
                for name in filter(other._rounded_to, other.expected):
                    found[name] = max(largest(other._cpu_error(name)), found.get(name, 0.0))
        return found

    @cached_property
    def _arithmetic(self) -> Arithmetic | None:
        return None if self.call.elementwise else on_cpu(arithmetic_of, partial(observe, self.call, CPU))


def _has_factors(call: Call) -> bool:
    """A negative `alpha` or `beta` would make squares cancel."""
    return any(call.kwargs.get(name, 1) != 1 for name in ("alpha", "beta"))


def _neighbours(call: Call, nudge: Callable[[torch.dtype], float]) -> Iterator[Call]:
    generator = torch.Generator().manual_seed(0)

    def nudged(tensor: Tensor) -> Tensor:
        if not is_inexact(tensor.dtype) or tensor.layout != torch.strided:
            return tensor
        noise = torch.randn(tensor.shape, generator=generator, dtype=torch.float64)
        return (tensor * (1 + nudge(tensor.dtype) * noise)).to(tensor.dtype)

    return (call.with_tensors(nudged) for _ in range(_NUDGES))
