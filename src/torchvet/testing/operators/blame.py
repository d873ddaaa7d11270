"""Why a check failed: which call is to blame, in which kernel, and under which conditions."""

from __future__ import annotations

import math
import time
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

import torch

from torchvet.backend.contract import Backend
from torchvet.calls.call import Call, Finding, LeftOut, Refused, Wrong
from torchvet.calls.conditions import Search, error_of
from torchvet.calls.description import CallSpec
from torchvet.calls.observation import observe
from torchvet.oracle.tracer import Tracer
from torchvet.results import facts
from torchvet.results.records import Symptom
from torchvet.results.symptoms import error_words
from torchvet.testing.operators.evidence import FailedCall, guessed_symptom, is_failure, symptom_of
from torchvet.testing.operators.examiner import Examiner
from torchvet.worker.link import tick

# For each operator and way of failing, in one check.
_MOST_SEARCHES = 4
_MOST_REPLAYS = 150
_MOST_ELEMENTS = 2**22
# Seconds for one check. What is left then keeps the conditions that were guessed.
_BUDGET = 30.0


class _OutOfTime(Exception):
    pass


class Blame:
    """A worker has one, so that a defect which many checks meet is narrowed once."""

    def __init__(self, backend: Backend, examiner: Examiner) -> None:
        self._backend, self._examiner = backend, examiner
        self._known: dict[tuple[str, ...], list[Symptom]] = {}
        self._deadline = 0.0

    @contextmanager
    def for_one_check(self) -> Iterator[None]:
        self._deadline = time.monotonic() + _BUDGET
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.simplefilter("ignore")
            yield

    def narrow(self, failed: Iterable[FailedCall]) -> list[Symptom]:
        """One symptom for each set of conditions under which the calls fail."""
        found: dict[int, Symptom] = {}
        left: dict[tuple[str, ...], list[FailedCall]] = {}
        searches = Counter[tuple[str, ...]]()
        # The plainest first: what fails there explains the calls that are more special.
        for one in sorted(failed, key=lambda one: (len(one.facts.words & {*facts.FIXED}), len(one.facts.words))):
            known = self._known.setdefault(one.key, [])
            cause = next((symptom for symptom in known if one.facts.meets(symptom.conditions)), None)
            if cause is None and searches[one.key] < _MOST_SEARCHES and (cause := self._search(one)):
                known.append(cause)
                searches[one.key] += 1
            if cause is None:
                left.setdefault(one.key, []).append(one)
            else:
                found.setdefault(id(cause), cause.model_copy(update={"calls": []})).calls.append(one.line)
        return [*found.values(), *map(guessed_symptom, left.values())]

    def among(self, calls: Sequence[CallSpec], symptom: Symptom) -> Symptom:
        """The symptom of the first of a check's calls that fails alone as the check did; or else the given one."""
        # An error ends a check, so its call is among the last.
        small = [spec for spec in calls if all(math.prod(one.shape) <= _MOST_ELEMENTS for one in spec.tensors)]
        for spec in (small if symptom.kind == "wrong" else small[::-1])[:_MOST_REPLAYS]:
            if time.monotonic() > self._deadline:
                break
            with suppress(Exception):  # some calls cannot be made again from their description
                known = self._examiner.recall(spec)
                if isinstance(failure := known.finding, Wrong | Refused) and _is_alike(failure, symptom):
                    [cause] = self.narrow([FailedCall(spec, failure, known.facts)])
                    return cause.model_copy(update={"subcase": symptom.subcase})
            tick()
        return symptom

    def _search(self, one: FailedCall) -> Symptom | None:
        if time.monotonic() > self._deadline or one.key[1] == "breaks":
            return None
        call = one.call.make(self._examiner.seed) if isinstance(one.call, CallSpec) else one.call
        search = Search(call, one.failure, self._attempt)
        try:
            search.run()
        except _OutOfTime:
            return None
        failure = search.failure
        symptom = symptom_of(one.facts.operator, failure)
        symptom.conditions, symptom.narrowed = sorted(search.conditions), True
        shown = failure if isinstance(failure, Wrong) else Wrong("raises", f"it raises {failure.reason}")
        with suppress(Exception):  # the check's own script stands in
            symptom.reproducer = self._examiner.scripts.write(search.call, shown)
        if symptom.kind == "wrong":
            symptom.kernel = self._first_wrong_kernel(search.call)
        return symptom

    def _attempt(self, call: Call) -> Finding:
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        tick()
        finding = self._examiner.judge(call)
        return LeftOut(finding.reason) if isinstance(finding, Refused) and not is_failure(finding) else finding

    def _first_wrong_kernel(self, call: Call) -> str:
        backend = self._backend
        tracer = Tracer(backend)
        with suppress(Exception):  # a few operators refuse a dispatch mode
            observe(call, backend.device(backend.index), backend.synchronize, lambda: tracer)
        return tracer.first[0].operator.split(".")[1] if tracer.first else ""


def _is_alike(failure: Wrong | Refused, symptom: Symptom) -> bool:
    if not is_failure(failure):
        return False
    if symptom.kind == "wrong":
        return not error_of(failure)
    return error_words(error_of(failure)) == error_words(symptom.message)
