"""A check's calls, judged one after another, under one verdict."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pytest
import torch

from torchvet.backend.capabilities import Float32Precision
from torchvet.backend.contract import Backend
from torchvet.backend.registry import Spec
from torchvet.calls.call import CPU, Call, Finding, LeftOut, Refused, Right, Wrong
from torchvet.calls.description import CallSpec
from torchvet.calls.facts import facts_of
from torchvet.calls.observation import observe, reference_of
from torchvet.calls.script import ScriptWriter
from torchvet.calls.shrink import shrink
from torchvet.checks import unsupported
from torchvet.errors import OwnFault, one_line
from torchvet.oracle.judge import Mismatch
from torchvet.results.cases import Case
from torchvet.testing.operators.evidence import CallFindings
from torchvet.testing.operators.placement import Placement
from torchvet.testing.operators.samples import calls_of
from torchvet.testing.operators.trial import Trial
from torchvet.worker.link import leave_breadcrumb

# Of described calls, for each operator and dtype in a check. Proving one wrong takes ten runs in float64.
_ENOUGH_WRONG = 2
_FATAL = Wrong("raises", "it crashes the process, or hangs")


@dataclass(frozen=True)
class Order:
    seed: int
    # The number of the call that killed the last worker. Only its script is wanted, and the device is left alone.
    died_at: int | None = None
    # False after a smaller form of a failing call has killed a worker.
    shrinks: bool = True
    # Whether that script also makes the calls before it.
    with_earlier: bool = False
    # The numbers of calls that killed earlier workers. They are left out, with those of their operator and dtype.
    fatal: Sequence[int] = ()
    # Those of calls that kill the CPU too.
    left_out: Sequence[int] = ()


@dataclass
class Known:
    """What came of a described call. Other checks that hold the same one do not make it again."""

    finding: Finding
    # The call, for messages.
    text: str
    facts: str
    fallbacks: set[str]
    script: str = ""


# By seed and description. A process has one device.
KNOWN: dict[tuple[int, str], Known] = {}


class OperatorFailure(Mismatch):
    def __init__(self, message: str, reproducer: str) -> None:
        super().__init__(message)
        self.reproducer = reproducer


class Examiner:
    def __init__(self, backend: Backend, spec: Spec, precision: Callable[[], Float32Precision]) -> None:
        self._backend = backend
        self._spec = spec
        self.judge = Trial(backend, precision)
        self._measured: dict[str, Any] = {}
        self._order = Order(0)
        # Of all calls since the check began.
        self.evidence = CallFindings()

    @cached_property
    def _placement(self) -> Placement:
        return Placement(self._backend)

    @cached_property
    def scripts(self) -> ScriptWriter:
        return ScriptWriter(self._backend, self._spec)

    @property
    def seed(self) -> int:
        return self._order.seed

    def begin(self, order: Order, measured: dict[str, Any]) -> None:
        self._order, self._measured = order, measured

    def examine_entry(self, case: Case) -> None:
        if case.dtype in self._backend.absent_dtypes():
            unsupported(f"the backend has no {case.dtype}")
        self.examine(calls_of(case, self.seed))

    def examine(self, calls: Iterable[Call | CallSpec | LeftOut], *, needs_all: bool = False) -> None:
        """Return if at least one call was judged and all were right.

        With `needs_all`, a call in a dtype that the backend lacks makes the check `unsupported`.
        """
        try:
            with warnings.catch_warnings(), torch.enable_grad():
                warnings.simplefilter("ignore")
                if self._order.died_at is None:
                    self._examine(calls, needs_all)
                else:
                    self._describe(list(itertools.islice(calls, self._order.died_at + 1)), self._order.died_at)
        except OperatorFailure:
            raise
        except Exception as error:  # whatever the device raises, the judge has caught
            raise OwnFault(f"preparing or judging a sample raised {one_line(error)}") from error

    def _describe(self, calls: list[Call | CallSpec | LeftOut], died_at: int) -> None:
        wanted = calls[0 if self._order.with_earlier else died_at :] if len(calls) > died_at else []
        made = [one.make(self.seed) if isinstance(one, CallSpec) else one for one in wanted]
        if made and isinstance(call := made[-1], Call):
            if call.mode != "error":
                observe(reference_of(call), CPU)  # if this dies too, the backend is not to blame
            self.evidence.add(call, Wrong("breaks", _FATAL.message), facts_of(call))
            earlier = [one for one in made[:-1] if isinstance(one, Call) and not self.judge.lacks_a_dtype_of(one)]
            raise OperatorFailure(str(call), self.scripts.write(call, _FATAL, earlier))

    def _examine(self, calls: Iterable[Call | CallSpec | LeftOut], needs_all: bool) -> None:
        self._placement.begin()
        tally, fatal = Tally(), set[str]()
        leave_breadcrumb(0)
        for number, call in enumerate(calls, start=1):
            if isinstance(call, LeftOut):
                tally.left_out[call.reason] += 1
            elif number - 1 in self._order.left_out:
                tally.left_out["the call crashes on the CPU too"] += 1
            elif isinstance(call, CallSpec) and (number - 1 in self._order.fatal or _kernel_of(call) in fatal):
                fatal.add(_kernel_of(call))
                tally.left_out["the operator had already killed a worker"] += 1
            elif isinstance(call, CallSpec) and tally.wrong_values[_kernel_of(call)] >= _ENOUGH_WRONG:
                tally.left_out["the operator had already given wrong values"] += 1
            else:
                known = self.recall(call) if isinstance(call, CallSpec) else self._try(call, measures_errors=True)
                self.evidence.add(call, known.finding, known.facts)
                self._placement.fallbacks |= known.fallbacks
                tally.add(call, known)
                if isinstance(known.finding, Wrong) and known.finding.kind == "breaks":
                    break
            leave_breadcrumb(number)
        self._measured |= tally.figures()
        if tally.right:
            self._measured["placement"] = self._placement.verdict
        if self._placement.fallbacks:
            self._measured["fallbacks"] = sorted(self._placement.fallbacks)
        if tally.worst:
            call, known, wrong = tally.worst
            whole = call.make(self.seed) if isinstance(call, CallSpec) else call
            known.script = known.script or self._script(whole, wrong)
            others = sorted(tally.wrong - {whole.operator})
            also = f" These operators fail too: {', '.join(others)}." if others else ""
            raise OperatorFailure(f"{known.text}: {wrong.message}\n{tally.share()}{also}", known.script)
        if tally.refusal:
            unsupported(f"{tally.refusal}\n{tally.share()}")
        if tally.lacking and (needs_all or not tally.right):
            unsupported(tally.lacking)
        if not tally.right:
            pytest.skip("; ".join(tally.left_out) or "OpInfo has no sample for this form")

    def _try(self, call: Call, *, measures_errors: bool) -> Known:
        earlier, self.judge.measures_errors = self._placement.fallbacks, measures_errors
        self._placement.begin()
        finding = self.judge(call, self._placement.watching)
        if isinstance(finding, Right):
            self._placement.confirm(partial(self.judge, call, self._placement.watching))
        own, self._placement.fallbacks = self._placement.fallbacks, earlier
        return Known(finding, "" if isinstance(finding, Right) else str(call), facts_of(call), own)

    def recall(self, spec: CallSpec) -> Known:
        key = self.seed, repr(spec)
        if key not in KNOWN:
            KNOWN[key] = self._try(spec.make(self.seed), measures_errors=False)
        return KNOWN[key]

    def _script(self, call: Call, wrong: Wrong) -> str:
        def attempt(candidate: Call) -> Finding:
            leave_breadcrumb(self.scripts.write(candidate, _FATAL))
            return self.judge(candidate)

        may_shrink = self._order.shrinks and wrong.kind != "breaks"
        return self.scripts.write(*(shrink(call, wrong, attempt) if may_shrink else (call, wrong)))


def _kernel_of(spec: CallSpec) -> str:
    """A defect in one dtype must not hide another in the next."""
    return f"{spec.operator} {spec.autocast or next((one.dtype for one in spec.tensors), None)}"


class Tally:
    def __init__(self) -> None:
        self.right = 0
        # The failure to report.
        self.worst: tuple[Call | CallSpec, Known, Wrong] | None = None
        self.wrong: set[str] = set()
        self.wrong_values = Counter[str]()
        # The first call that the backend refused, and a dtype that it was not even asked for.
        self.refusal = self.lacking = ""
        self.left_out = Counter[str]()
        self._judged = 0
        self._error = self._cpu_error = 0.0
        self._has_errors = False

    def add(self, call: Call | CallSpec, known: Known) -> None:
        finding = known.finding
        if isinstance(finding, Right):
            self.right += 1
            self._error, self._cpu_error = max(self._error, finding.error), max(self._cpu_error, finding.cpu_error)
        elif isinstance(finding, Wrong):
            self._error = max(self._error, finding.error)
            # An error in a corner must not hide a silent wrong answer.
            if self.worst is None or (self.worst[2].kind == "raises" and finding.kind != "raises"):
                self.worst = call, known, finding
            self.wrong.add(call.operator)
            if isinstance(call, CallSpec):
                self.wrong_values[_kernel_of(call)] += finding.kind == "values"
        elif isinstance(finding, Refused) and not finding.lacks_dtype:
            blocked, refused = (
                f"{finding.reason} (in {known.text})",
                f"the backend refuses {known.text}: {finding.reason}",
            )
            self.refusal = self.refusal or (blocked if finding.is_blocked else refused)
        else:
            self.left_out[finding.reason] += 1
            self.lacking = finding.reason if isinstance(finding, Refused) else self.lacking
            return
        self._judged += 1
        self._has_errors |= isinstance(call, Call)

    def share(self) -> str:
        return f"It is right in {self.right} of {self._judged} trials."

    def figures(self) -> dict[str, Any]:
        errors = {"error": float(f"{self._error:.2g}"), "cpu_error": float(f"{self._cpu_error:.2g}")}
        left_out = {"left_out": dict(self.left_out)} if self.left_out else {}
        return {"trials": self._judged, **(errors if self._has_errors else {}), **left_out}
