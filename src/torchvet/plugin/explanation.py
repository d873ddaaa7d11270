"""In the worker: the symptoms of the check that has just run, and on request their causes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torchvet.backend.contract import Backend
from torchvet.calls.recorder import Recorder
from torchvet.errors import clipped
from torchvet.results.records import Symptom
from torchvet.results.symptoms import fingerprints, from_message
from torchvet.runner.messages import MOST_SYMPTOM_SCRIPT, Explanation, Verdict
from torchvet.testing.operators.blame import Blame
from torchvet.testing.operators.evidence import CallFindings
from torchvet.testing.operators.examiner import Examiner
from torchvet.testing.subcases import Subcases

# Their checks start processes, compile, or leave threads behind, so a recorder sees too little of them.
_NOT_RECORDED = ("compile", "dataloader", "distributed", "freezes", "streams", "memory")
# A check that took more seconds is not run again.
_LONGEST = 15.0
_MOST_SYMPTOMS = 100


class Explainer:
    def __init__(self, backend: Backend, examiner: Examiner) -> None:
        self._device, self._examiner = backend.device(backend.index), examiner
        self._blame = Blame(backend, examiner)
        self._reported: set[str] = set()
        self._symptoms: list[Symptom] = []
        self._may_rerun = False

    def begin(self) -> None:
        self._examiner.evidence, Subcases.results = CallFindings(), {}

    def complete(self, check_id: str, verdict: Verdict, *, is_ours: bool) -> None:
        """Add what the check's calls and subcases showed to its verdict. A user's own check is never run again."""
        evidence, found = self._examiner.evidence, list[Symptom]()
        if verdict.outcome in ("fail", "unsupported"):
            found = evidence.symptoms()
            for name, (outcome, message) in () if found else Subcases.results.items():
                found += from_message(check_id, outcome, message, subcase=name)
        if verdict.outcome != "unsupported" and all(one.kind == "missing" for one in found):
            found += from_message(check_id, verdict.outcome, verdict.message)
        self._symptoms = found or from_message(check_id, verdict.outcome, verdict.message)
        if verdict.poisoned and all(one.kind != "crash" for one in self._symptoms):
            death = Symptom(kind="crash", message=verdict.message.partition("\n")[0])
            self._symptoms = [*(one for one in self._symptoms if one.calls or one.subcase), death]
        self._may_rerun = is_ours and verdict.duration < _LONGEST and not check_id.startswith(_NOT_RECORDED)
        verdict.symptoms, verdict.fingerprints = _stored(self._symptoms), fingerprints(self._symptoms)
        verdict.right_calls = sorted(evidence.right - self._reported)
        self._reported |= evidence.right

    def explain(self, rerun: Callable[[], object]) -> Explanation:
        others = [one for one in self._symptoms if not one.calls]
        with self._blame.for_one_check():
            if failed := self._examiner.evidence.failed:
                return Explanation(_stored([*self._blame.narrow(failed.values()), *others]))
        if not (self._may_rerun and (wanted := list(filter(_may_be_a_call, others)))):
            return Explanation(_stored(others))
        Subcases.only = {one.subcase for one in wanted} - {""}
        try:
            with Recorder(self._device, lambda: Subcases.current) as recorder:
                rerun()
        finally:
            Subcases.only = ()
        calls = recorder.by_place
        with self._blame.for_one_check():
            found = [self._blame.among(calls.get(one.subcase, ()), one) if one in wanted else one for one in others]
        return Explanation(_stored(found))


def _may_be_a_call(symptom: Symptom) -> bool:
    """Of wrong answers, only those that the judge found: another assertion is about something else."""
    is_judged = any(words in symptom.message for words in (" is wrong ", " has shape ", " has dtype "))
    return symptom.kind in ("raises", "missing") or (symptom.kind == "wrong" and is_judged)


def _stored(symptoms: list[Symptom]) -> list[dict[str, Any]]:
    """A line of the results file must stay bounded."""
    return [
        one.model_dump()
        | {"message": clipped(one.message), "reproducer": one.reproducer * (len(one.reproducer) <= MOST_SYMPTOM_SCRIPT)}
        for one in symptoms[:_MOST_SYMPTOMS]
    ]
