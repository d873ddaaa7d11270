"""The trial of one call: it runs on the device, and is refused, left out, or judged."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchvet.backend.capabilities import Float32Precision
from torchvet.backend.contract import Backend
from torchvet.backend.loader import prove_available
from torchvet.calls import portable, traits
from torchvet.calls.call import CPU, Call, Finding, LeftOut, Refused, Right, Wrong, dtype_name
from torchvet.calls.observation import Observation, complex_dtypes_on_the_way, observe, place
from torchvet.errors import BackendUnavailable, is_refusal, one_line
from torchvet.oracle.assertions import is_on
from torchvet.oracle.call_policy import CallPolicy
from torchvet.testing import blockers
from torchvet.worker.cpu_reference import on_cpu
from torchvet.worker.link import tick

Observer = Callable[[Call], Observation]


class Trial:
    """Called with a call, it tries that on the device and gives the finding."""

    def __init__(
        self, backend: Backend, precision: Callable[[], Float32Precision], device: torch.device | None = None
    ) -> None:
        self._backend = backend
        self._device = device or backend.device(backend.index)
        self._precision = precision
        self._last: tuple[Call, CallPolicy] | None = None
        # Whether a right answer's error is measured, which takes a run in float64.
        self.measures_errors = True

    def __call__(self, call: Call, watching: Callable[[], AbstractContextManager[object]] = nullcontext) -> Finding:
        if reason := traits.why_undefined(call):
            return LeftOut(reason)
        errors: list[str] = []

        def on_device(call: Call) -> Observation:
            try:
                return observe(call, self._device, self._backend.synchronize, watching)
            except Exception as error:
                errors.append(one_line(error))
                raise

        finding = self._judge(call, on_device)
        if errors and not self._recovers():
            return Wrong("breaks", f"it raises {errors[0]}, and then the device stops working")
        return finding

    def lacks_a_dtype_of(self, call: Call) -> bool:
        return self._absent_dtype(call, []) is not None

    def _recovers(self) -> bool:
        """Queued work may report its error once more, and that must not be blamed on the next call."""
        for _ in range(2):
            with suppress(BackendUnavailable):
                prove_available(self._backend)
                return True
        return False

    def _judge(self, call: Call, on_device: Observer) -> Finding:
        if call.mode == "error":
            return self._absent_dtype(call, []) or _rejects(call, on_device)
        try:
            policy = self._policy(call)
        except Exception:
            return LeftOut("the CPU refuses the sample in this form")
        if "conv_transpose" in call.operator and not (policy.native.result.numel() or 0 in call.tensors[0].shape):
            return LeftOut("the padding leaves no output, which only some of the CPU's kernels accept")
        if refused := self._absent_dtype(policy.call, portable.leaves(policy.native.result)):
            return refused
        if _must_grow_its_output(call, policy) and (reason := blockers.blocked_by(blockers.GROWING_OUTPUTS)):
            return Refused(reason, is_blocked=True)
        finding = self._compare(call, policy, on_device, self._device)
        if not isinstance(finding, Right) and self._cpu_fails_too(call, policy, finding):
            return LeftOut("the CPU's own answer changes with the layout, or from call to call")
        if isinstance(finding, Wrong) and _is_ill_conditioned(finding, policy):
            return LeftOut("the sample magnifies the rounding of TF32 or bfloat16 until no digit is left")
        if isinstance(finding, Wrong) and (reason := blockers.broken_prerequisite(finding.message)):
            return Refused(reason, is_blocked=True)
        if isinstance(finding, Refused):
            return self._refused_set_up(call) or (LeftOut(why) if (why := traits.why_optional(call)) else finding)
        return finding

    def _cpu_fails_too(self, call: Call, policy: CallPolicy, finding: Finding) -> bool:
        """A backend is never blamed for what the CPU does too."""
        theirs = self._compare(call, policy, _on_cpu, CPU)
        if not (call.autocast or any(call.views)):
            return isinstance(theirs, Wrong) or (isinstance(theirs, Refused) and policy.call.function is call.function)
        # That the CPU's autocast or layout raises does not excuse a silent wrong answer.
        is_silent = isinstance(finding, Wrong) and finding.kind != "raises"
        return isinstance(theirs, Wrong) and not (is_silent and theirs.kind == "raises")

    def _refused_set_up(self, call: Call) -> Refused | None:
        try:
            for tensor in place(call, self._device)[1].values():
                portable.fetch(tensor.detach())
        except Exception as error:
            return Refused(reason, is_blocked=True) if (reason := blockers.refusal_of(error)) else None
        return None

    def _policy(self, call: Call) -> CallPolicy:
        """The layouts of a sample follow each other, and share one."""
        same = ("function", "args", "kwargs")
        if self._last is None or any(getattr(self._last[0], name) is not getattr(call, name) for name in same):
            self._last = None  # a huge sample's is freed first
            plain = call if traits.reads_storage(call.operator) else replace(call, layout="contiguous", views=())
            self._last = call, CallPolicy(plain, self._precision)
        return self._last[1]

    def _absent_dtype(self, call: Call, outputs: list[Any]) -> Refused | None:
        if absent := self._backend.absent_dtypes():
            hidden = on_cpu(complex_dtypes_on_the_way, call) if "complex64" in absent else ()
            leaves = portable.leaves([call.args, [*call.kwargs.values()], outputs, [*hidden]])
            dtypes = (leaf.dtype if isinstance(leaf, Tensor) else leaf for leaf in leaves)
            if needed := absent & {dtype_name(dtype) for dtype in dtypes if isinstance(dtype, torch.dtype)}:
                return Refused(f"the backend has no {min(needed)}", lacks_dtype=True)
        return None

    def _compare(self, call: Call, policy: CallPolicy, run: Observer, device: torch.device) -> Finding:
        try:
            seen = run(call)
            if policy.native.drew:
                return _misplaced(seen, device) or policy.judge_form(seen) or _compare_draws(call, policy, run)
        except Exception as error:
            return Refused(one_line(error)) if is_refusal(error) else Wrong("raises", f"it raises {one_line(error)}")
        if wrong := _misplaced(seen, device) or policy.judge(seen):
            values = policy.answers(seen)[wrong.subject] if wrong.index else None
            return wrong if values is None else replace(wrong, error=policy.errors(wrong.subject, values)[0])
        answers = policy.answers(seen) if self.measures_errors else {}
        errors = [policy.errors(name, values) for name, values in answers.items()]
        return Right(*map(max, zip((0.0, 0.0), *errors, strict=True)))


def _compare_draws(call: Call, policy: CallPolicy, run: Observer) -> Finding:
    names = [name for name, values in policy.expected.items() if values.numel()]
    ours = []
    for _ in range(portable.DRAWS if names else 0):
        if wrong := policy.judge_form(seen := run(call)):
            return wrong
        ours.append(policy.answers(seen))
        tick()
    theirs = [policy.answers(observe(policy.call, CPU)) for _ in range(2 * len(ours))]
    for name in names:
        rounding = 2 * (policy.tolerance(name, policy.expected[name].dtype, thorough=True) or 0.0)
        if problem := portable.compare_draws([one[name] for one in ours], [one[name] for one in theirs], rounding):
            return Wrong("distribution", f"{name} {problem}", name, allowed=rounding)
    return Right()


def _is_ill_conditioned(wrong: Wrong, policy: CallPolicy) -> bool:
    if wrong.kind == "distribution":  # then it changes on the CPU too, as behind a saturated softmax

        def run(call: Call) -> Observation:
            return replace(_on_cpu(call), afterwards=policy.native.afterwards)

        return any(isinstance(_compare_draws(one, policy, run), Wrong) for one in policy.coarse_neighbours())
    return bool(wrong.index) and policy.is_ill_conditioned(wrong.subject)


def _must_grow_its_output(call: Call, policy: CallPolicy) -> bool:
    given = portable.leaves(call.kwargs["out"]) if call.mode == "out" else []
    written = portable.leaves(policy.native.result)
    return any(before.numel() < after.numel() for before, after in zip(given, written, strict=False))


def _on_cpu(call: Call) -> Observation:
    return observe(call, CPU)


def _rejects(call: Call, run: Observer) -> Finding:
    try:
        observe(call, CPU)
    except Exception as error:
        expected = error
    else:
        return LeftOut("the CPU accepts the sample")
    try:
        run(call)
    except Exception as error:
        if is_refusal(error) and not is_refusal(expected):
            return Refused(one_line(error))
        reason = blockers.broken_prerequisite(str(error))
        return Refused(reason, is_blocked=True) if reason else Right()
    return Wrong("accepts", f"it is accepted, while the CPU raises {one_line(expected)}")


def _misplaced(seen: Observation, device: torch.device) -> Wrong | None:
    for name, output in seen.outputs.items():
        if isinstance(output, Tensor) and not is_on(output, device):
            return Wrong("device", f"{name} is on {output.device}, not on {device}", name)
    return None
