"""A check's trials, judged one after another, under one verdict."""

from __future__ import annotations

import itertools
import warnings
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
from torchvet.operators.judging import Finding, Judge, Right, Wrong
from torchvet.operators.observing import CPU, observe
from torchvet.operators.placement import Placement
from torchvet.operators.reproducer import ScriptWriter
from torchvet.operators.sampling import trials_of
from torchvet.operators.shrinking import shrink
from torchvet.operators.tally import Tally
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
        """Return if at least one trial was judged and all were right."""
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
        self._placement.begin()
        tally = Tally()
        leave_breadcrumb(0)
        for number, trial in enumerate(trials, start=1):
            if isinstance(trial, LeftOut):
                tally.left_out[trial.reason] += 1
            else:
                finding = self._judge(trial, self._placement.watching)
                tally.add(trial, finding)
                if isinstance(finding, Right):
                    self._placement.confirm(partial(self._judge, trial, self._placement.watching))
                elif isinstance(finding, Wrong) and finding.kind == "breaks":
                    break
            leave_breadcrumb(number)
        self._measured |= tally.figures()
        if tally.right:
            self._measured["placement"] = self._placement.verdict
        if self._placement.fallbacks:
            self._measured["fallbacks"] = sorted(self._placement.fallbacks)
        if tally.worst:
            trial, wrong = tally.worst
            raise OperatorFailure(f"{trial}: {wrong.message}\n{tally.share()}", self._script(trial, wrong))
        if tally.refusal:
            unsupported(f"{tally.refusal}\n{tally.share()}")
        if not tally.right and tally.lacking:
            unsupported(tally.lacking)
        if not tally.right:
            pytest.skip("; ".join(tally.left_out) or "OpInfo has no sample for this form")

    def _script(self, trial: Trial, wrong: Wrong) -> str:
        def attempt(candidate: Trial) -> Finding:
            leave_breadcrumb(self._scripts.write(candidate, _FATAL))
            return self._judge(candidate)

        return self._scripts.write(*((trial, wrong) if wrong.kind == "breaks" else shrink(trial, wrong, attempt)))
