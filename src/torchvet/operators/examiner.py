"""A check's trials, judged one after another, under one verdict."""

from __future__ import annotations

import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import pytest
import torch

from torchvet.checks import unsupported
from torchvet.contract.backend import Backend
from torchvet.contract.parts import Float32Precision
from torchvet.contract.registry import Spec
from torchvet.errors import one_line
from torchvet.operators.judging import Finding, Judge, Refused, Right, Wrong
from torchvet.operators.observing import CPU, observe
from torchvet.operators.placement import Placement
from torchvet.operators.reproducer import ScriptWriter
from torchvet.operators.sampling import trials_of
from torchvet.operators.shrinking import shrink
from torchvet.operators.trials import LeftOut, Trial
from torchvet.probes.oracle import Mismatch, OwnFault
from torchvet.results.operators import Case
from torchvet.supervisor.link import leave_breadcrumb

_FATAL = Wrong("raises", "it crashes the process, or hangs")


@dataclass(frozen=True)
class Order:
    seed: int
    # The number of the trial that killed the last worker. Only its script is wanted, and the device is left alone.
    died_at: int | None = None


class OperatorFailure(Mismatch):
    def __init__(self, message: str, reproducer: str) -> None:
        super().__init__(message)
        self.reproducer = reproducer


class Examiner:
    def __init__(self, backend: Backend, spec: Spec, precision: Callable[[], Float32Precision]) -> None:
        self._backend = backend
        self._spec = spec
        self._judge = Judge(backend, precision)
        self._measured: dict[str, Any] = {}
        self._order = Order(0)

    @cached_property
    def _placement(self) -> Placement:
        return Placement(self._backend)

    @cached_property
    def _scripts(self) -> ScriptWriter:
        return ScriptWriter(self._backend, self._spec)

    @property
    def seed(self) -> int:
        return self._order.seed

    def begin(self, order: Order, measured: dict[str, Any]) -> None:
        self._order, self._measured = order, measured

    def examine_entry(self, case: Case) -> None:
        if case.dtype in self._backend.absent_dtypes():
            unsupported(f"the backend has no {case.dtype}")
        self.examine(trials_of(case, self.seed))

    def examine(self, trials: Iterable[Trial | LeftOut]) -> None:
        """Return if at least one trial was judged and all were right. The first that is wrong ends the check."""
        try:
            with warnings.catch_warnings(), torch.enable_grad():
                warnings.simplefilter("ignore")
                if self._order.died_at is None:
                    self._examine(trials)
                else:
                    self._describe(next(itertools.islice(trials, self._order.died_at, None), None))
        except OperatorFailure:
            raise
        except Exception as error:  # whatever the device raises, the judge has caught
            raise OwnFault(f"preparing or judging a sample raised {one_line(error)}") from error

    def _describe(self, trial: Trial | LeftOut | None) -> None:
        if isinstance(trial, Trial):
            if trial.mode != "error":
                observe(trial, CPU)  # if this dies too, the backend is not to blame
            raise OperatorFailure(str(trial), self._scripts.write(trial, _FATAL))

    def _examine(self, trials: Iterable[Trial | LeftOut]) -> None:
        placement = self._placement
        placement.begin()
        right: list[Right] = []
        refused: list[str] = []
        left_out = Counter[str]()
        lacking = ""
        leave_breadcrumb(0)
        for number, trial in enumerate(trials, start=1):
            finding = trial if isinstance(trial, LeftOut) else self._judge(trial, placement.watching)
            if isinstance(trial, Trial) and isinstance(finding, Wrong):
                self._record([*right, Right(finding.error)], left_out)
                raise self._failure(trial, finding)
            if isinstance(trial, Trial) and isinstance(finding, Right):
                right.append(finding)
                placement.confirm(partial(self._judge, trial, placement.watching))
            elif isinstance(finding, Refused) and not finding.lacks_dtype:
                refused.append(f"the backend refuses {trial}: {finding.reason}")
            elif isinstance(finding, Refused | LeftOut):
                left_out[finding.reason] += 1
                lacking = finding.reason if isinstance(finding, Refused) else lacking
            leave_breadcrumb(number)
        self._record(right, left_out)
        if refused:
            unsupported(
                refused[0] + (f"\nIt is right in {len(right)} of {len(right) + len(refused)} trials." if right else "")
            )
        if not right and lacking:
            unsupported(lacking)
        if not right:
            pytest.skip("; ".join(left_out) or "there is no sample for this form")

    def _record(self, judged: list[Right], left_out: Counter[str]) -> None:
        self._measured["trials"] = len(judged)
        if judged:
            self._measured["error"] = float(f"{max(one.error for one in judged):.2g}")
            self._measured["cpu_error"] = float(f"{max(one.cpu_error for one in judged):.2g}")
            self._measured["placement"] = self._placement.verdict
        if self._placement.fallbacks:
            self._measured["fallbacks"] = sorted(self._placement.fallbacks)
        if left_out:
            self._measured["left_out"] = dict(left_out)

    def _failure(self, trial: Trial, wrong: Wrong) -> OperatorFailure:
        def attempt(candidate: Trial) -> Finding:
            leave_breadcrumb(self._scripts.write(candidate, _FATAL))
            return self._judge(candidate)

        small, finding = shrink(trial, wrong, attempt)
        return OperatorFailure(f"{trial}: {wrong.message}", self._scripts.write(small, finding))
