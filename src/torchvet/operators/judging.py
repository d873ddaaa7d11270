"""The verdict on one trial."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy
import torch
from torch import Tensor

from torchvet.contract.backend import Backend
from torchvet.contract.loading import prove_available
from torchvet.contract.parts import Float32Precision
from torchvet.errors import BackendUnavailable, is_refusal, one_line
from torchvet.operators import portable, traits
from torchvet.operators.allowance import Reference, identical
from torchvet.operators.observing import CPU, Observation, observe, place
from torchvet.operators.trials import LeftOut, Trial
from torchvet.probes import blockers
from torchvet.probes.oracle import dtype_name
from torchvet.supervisor.link import tick

DRAWS = 32
Observer = Callable[[Trial], Observation]


@dataclass(frozen=True)
class Right:
    # Relative to the CPU's answer in float64.
    error: float = 0.0
    cpu_error: float = 0.0


@dataclass(frozen=True)
class Refused:
    reason: str
    # The adapter declares a dtype of the trial absent, so it was not tried.
    lacks_dtype: bool = False
    # The call never reached its operator. `reason` then begins with "blocked by".
    is_blocked: bool = False


@dataclass(frozen=True)
class Wrong:
    kind: Literal["raises", "breaks", "accepts", "count", "device", "form", "changed", "values", "distribution"]
    message: str
    # The output, property or input concerned.
    subject: str = ""
    # For values: the worst element, and the error that a script allows, there or if possible everywhere.
    index: tuple[int, ...] = ()
    allowed: float = 0.0
    is_only_there: bool = False
    error: float = 0.0


Finding = Right | Refused | Wrong | LeftOut


class Judge:
    def __init__(self, backend: Backend, precision: Callable[[], Float32Precision]) -> None:
        self._backend = backend
        self._device = backend.device(backend.index)
        self._precision = precision
        self._last: tuple[Trial, Reference] | None = None

    def __call__(self, trial: Trial, watching: Callable[[], AbstractContextManager[object]] = nullcontext) -> Finding:
        if reason := traits.why_undefined(trial):
            return LeftOut(reason)
        errors: list[str] = []

        def on_device(trial: Trial) -> Observation:
            try:
                return observe(trial, self._device, self._backend.synchronize, watching)
            except Exception as error:
                errors.append(one_line(error))
                raise

        finding = self._judge(trial, on_device)
        if errors and not self._recovers():
            return Wrong("breaks", f"it raises {errors[0]}, and then the device stops working")
        return finding

    def _recovers(self) -> bool:
        """Queued work may report its error once more, and that must not be laid to the next trial."""
        for _ in range(2):
            with suppress(BackendUnavailable):
                prove_available(self._backend)
                return True
        return False

    def _judge(self, trial: Trial, on_device: Observer) -> Finding:
        if trial.mode == "error":
            return self._absent_dtype(trial, []) or _rejects(trial, on_device)
        try:
            reference = self._reference(trial)
        except Exception:
            return LeftOut("the CPU refuses the sample in this form")
        hidden = reference.complex_dtypes if "complex64" in self._backend.absent_dtypes() else ()
        if refused := self._absent_dtype(trial, [*portable.leaves(reference.native.result), *hidden]):
            return refused
        if _must_grow_its_output(trial, reference) and (reason := blockers.blocked_by(blockers.GROWING_OUTPUTS)):
            return Refused(reason, is_blocked=True)
        finding = self._compare(trial, reference, on_device, self._device)
        # A backend is never blamed for what the CPU does too.
        if not isinstance(finding, Right) and not isinstance(self._compare(trial, reference, _on_cpu, CPU), Right):
            return LeftOut("the CPU's own answer changes with the layout, or from call to call")
        if isinstance(finding, Wrong) and finding.index and reference.is_drowned(finding.subject, self._precision()):
            return LeftOut("the sample magnifies the rounding of TF32 or bfloat16 until no digit is left")
        if isinstance(finding, Wrong) and (reason := blockers.broken_prerequisite(finding.message)):
            return Refused(reason, is_blocked=True)
        if isinstance(finding, Refused):
            return self._refused_set_up(trial) or (LeftOut(why) if (why := traits.why_optional(trial)) else finding)
        return finding

    def _refused_set_up(self, trial: Trial) -> Refused | None:
        try:
            for tensor in place(trial, self._device)[1].values():
                portable.fetch(tensor.detach())
        except Exception as error:
            return Refused(blockers.obstacle(error), is_blocked=True) if is_refusal(error) else None
        return None

    def _reference(self, trial: Trial) -> Reference:
        """The layouts of a sample follow each other, and share one."""
        if self._last is None or self._last[0].args is not trial.args or self._last[0].kwargs is not trial.kwargs:
            self._last = None  # a huge sample's is freed first
            layout = trial.layout if traits.reads_storage(trial.operator) else "contiguous"
            self._last = trial, Reference(replace(trial, layout=layout))
        return self._last[1]

    def _absent_dtype(self, trial: Trial, outputs: list[Any]) -> Refused | None:
        if absent := self._backend.absent_dtypes():
            leaves = portable.leaves([trial.args, [*trial.kwargs.values()], outputs])
            dtypes = (leaf.dtype if isinstance(leaf, Tensor) else leaf for leaf in leaves)
            if needed := absent & {dtype_name(dtype) for dtype in dtypes if isinstance(dtype, torch.dtype)}:
                return Refused(f"the backend has no {min(needed)}", lacks_dtype=True)
        return None

    def _compare(self, trial: Trial, reference: Reference, run: Observer, device: torch.device) -> Finding:
        try:
            seen = run(trial)
            if wrong := _wrong_form(seen, reference.native, device) or _changed_input(trial, seen, reference):
                return wrong
            if reference.native.drew:
                return self._compare_draws(trial, reference, run, device)
            answers = reference.answers(seen)
        except Exception as error:
            return Refused(one_line(error)) if is_refusal(error) else Wrong("raises", f"it raises {one_line(error)}")
        errors = [(0.0, 0.0)]
        for name, values in answers.items():
            if values.shape != reference.expected[name].shape:
                return Wrong("values", f"{name} has shape {tuple(values.shape)}, unlike on the CPU", name)
            errors.append(reference.errors(name, values))
            if not identical(values, reference.expected[name]) and (
                wrong := self._wrong_values(name, values, reference)
            ):
                return replace(wrong, error=errors[-1][0])
        return Right(*map(max, zip(*errors, strict=True)))

    def _wrong_values(self, name: str, values: Tensor, reference: Reference) -> Wrong | None:
        if not reference.compare(name, values, None).wrong.any():
            return None
        comparison = reference.compare(name, values, self._precision())
        if not (count := int(comparison.wrong.sum())):
            return None
        expected = reference.expected[name]
        distance = (values.to(torch.complex128) - expected.to(torch.complex128)).abs().nan_to_num(1e300)
        worst = int(torch.where(comparison.wrong, distance / (comparison.allowed + 1e-6), -1).flatten().argmax())
        index = tuple(int(position) for position in numpy.unravel_index(worst, values.shape))
        widest = float(comparison.allowed.max())
        # One bound serves a script if it fails the worst element, and none that is right.
        is_only_there = bool(distance[index] <= 2 * widest or ((distance > widest) & ~comparison.wrong).any())
        allowed = float(comparison.allowed[index]) if is_only_there else widest
        message = wrong_value_message(name, count, index, values, expected)
        return Wrong("values", message, name, index, allowed, is_only_there)

    def _compare_draws(self, trial: Trial, reference: Reference, run: Observer, device: torch.device) -> Finding:
        names = [name for name, values in reference.expected.items() if values.numel()]
        if not names:
            return Right()
        ours = []
        for _ in range(DRAWS):
            if wrong := _wrong_form(seen := run(trial), reference.native, device):
                return wrong
            ours.append(reference.answers(seen))
            tick()
        theirs = reference.draws(2 * DRAWS)
        for name in names:
            dtype = reference.rounded_to(name)
            rounding = 2 * reference.tolerance(dtype, self._precision()) if dtype else 0.0
            if problem := portable.compare_draws([one[name] for one in ours], [one[name] for one in theirs], rounding):
                return Wrong("distribution", f"{name} {problem}", name, allowed=rounding)
        return Right()


def wrong_value_message(name: str, count: int, worst: tuple[int, ...], values: Tensor, expected: Tensor) -> str:
    return (
        f"{name} is wrong in {count} of {values.numel()} elements: "
        f"at {list(worst)} it is {_number(values[worst])}, not {_number(expected[worst])}"
    )


def _must_grow_its_output(trial: Trial, reference: Reference) -> bool:
    given = portable.leaves(trial.kwargs["out"]) if trial.mode == "out" else []
    written = portable.leaves(reference.native.result)
    return any(before.numel() < after.numel() for before, after in zip(given, written, strict=False))


def _on_cpu(trial: Trial) -> Observation:
    return observe(trial, CPU)


def _rejects(trial: Trial, run: Observer) -> Finding:
    try:
        observe(trial, CPU)
    except Exception as error:
        expected = error
    else:
        return LeftOut("the CPU accepts the sample")
    try:
        run(trial)
    except Exception as error:
        if is_refusal(error) and not is_refusal(expected):
            return Refused(one_line(error))
        reason = blockers.broken_prerequisite(str(error))
        return Refused(reason, is_blocked=True) if reason else Right()
    return Wrong("accepts", f"it is accepted, while the CPU raises {one_line(expected)}")


def _wrong_form(seen: Observation, native: Observation, device: torch.device) -> Wrong | None:
    if len(seen.outputs) != len(native.outputs):
        return Wrong("count", f"there are {len(seen.outputs)} outputs, not {len(native.outputs)}")
    for name, got in seen.outputs.items():
        is_tensor = isinstance(got, Tensor)
        if is_tensor and (got.device.type != device.type or (got.device.index or 0) != (device.index or 0)):
            return Wrong("device", f"{name} is on {got.device}, not on {device}", name)
        wanted = native.fetched[name]
        # A backend that builds graphs may promise one shape, and deliver another.
        for tensor in (got, seen.fetched[name]) if is_tensor else (seen.fetched[name],):
            if tensor.dtype != wanted.dtype:
                return Wrong(
                    "form", f"{name} has dtype {dtype_name(tensor.dtype)}, not {dtype_name(wanted.dtype)}", name
                )
            if tensor.shape != wanted.shape:
                return Wrong("form", f"{name} has shape {tuple(tensor.shape)}, not {tuple(wanted.shape)}", name)
    return None


def _changed_input(trial: Trial, seen: Observation, reference: Reference) -> Wrong | None:
    for name, values in seen.afterwards.items():
        if name not in reference.changed and name not in reference.native.returned:
            before = reference.native.afterwards[name] if name in trial.names else portable.filler(values)
            # No operator changes an input's dtype. A device that narrows int64 has done so on the way there.
            if not identical(values.to(before.dtype) if values.dtype == torch.int32 else values, before):
                return Wrong("changed", f"{name} was changed", name)
    return None


def _number(element: Tensor) -> str:
    value = element.item()
    return str(value) if isinstance(value, int) or element.dtype.itemsize > 4 else f"{value:.8g}"
