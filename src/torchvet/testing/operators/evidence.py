"""What a check's calls showed, beside its verdict: which were right, and in which ways the others failed."""

from __future__ import annotations

from typing import NamedTuple

from torchvet.calls.call import Call, Finding, Refused, Right, Wrong
from torchvet.calls.conditions import Failure, error_of, signature
from torchvet.calls.description import CallSpec
from torchvet.results import facts
from torchvet.results.records import Symptom
from torchvet.results.vocabulary import DefectKind

_KINDS: dict[str, DefectKind] = {"refused": "missing", "raises": "raises", "breaks": "crash", "accepts": "lenient"}


class FailedCall(NamedTuple):
    call: Call | CallSpec
    failure: Failure
    line: str

    @property
    def facts(self) -> facts.Facts:
        return facts.parse(self.line)

    @property
    def key(self) -> tuple[str, ...]:
        return self.facts.operator, *signature(self.failure)


class CallFindings:
    def __init__(self) -> None:
        self.right: set[str] = set()
        # One for each set of facts and way of failing.
        self.failed: dict[tuple[str, ...], FailedCall] = {}

    def add(self, call: Call | CallSpec, finding: Finding, line: str) -> None:
        if isinstance(finding, Right) and not facts.parse(line).words & facts.UNUSUAL:
            self.right.add(line)
        elif is_failure(finding):
            assert isinstance(finding, Wrong | Refused)
            self.failed.setdefault((line, *signature(finding)), FailedCall(call, finding, line))

    def symptoms(self) -> list[Symptom]:
        groups: dict[tuple[str, ...], list[FailedCall]] = {}
        for one in self.failed.values():
            groups.setdefault(one.key, []).append(one)
        return [guessed_symptom(group) for group in groups.values()]


def is_failure(finding: Finding) -> bool:
    """Whether the call's own operator is to blame."""
    is_refused = isinstance(finding, Refused) and not (finding.lacks_dtype or finding.is_blocked)
    return is_refused or isinstance(finding, Wrong)


def symptom_of(operator: str, failure: Failure) -> Symptom:
    effect = signature(failure)[0]
    message = failure.message if isinstance(failure, Wrong) and not error_of(failure) else error_of(failure)
    return Symptom(kind=_KINDS.get(effect, "wrong"), message=message, operator=operator, effect=effect)


def guessed_symptom(group: list[FailedCall]) -> Symptom:
    """Without trying other calls, the conditions are what these have in common."""
    symptom = symptom_of(group[0].facts.operator, group[0].failure)
    shared = frozenset.intersection(*(one.facts.words for one in group)) - {"dtype=float32"}
    symptom.conditions = sorted(word for word in shared if not word.startswith(("rank=", "over=")))
    symptom.calls = [one.line for one in group]
    return symptom
