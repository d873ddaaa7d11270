"""A defect: one cause behind failed checks, with its title, conditions and workaround."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torchvet.errors import clipped
from torchvet.results import facts
from torchvet.results.cases import scenario_of
from torchvet.results.records import CheckRecord, Symptom
from torchvet.results.symptoms import error_words
from torchvet.results.vocabulary import DEFECT_KINDS, DefectKind, Outcome

_ACRONYMS = re.compile(r"[cgs]?elu|lstm|gru")
_MOST_NAMED = 3
_VERBS: dict[DefectKind, str] = {
    "wrong": "is silently wrong",
    "crash": "crashes",
    "hang": "hangs",
    "leak": "leaks",
    "raises": "raises",
    "missing": "is missing",
    "lenient": "accepts invalid arguments",
}
_WORKAROUNDS = {
    "non-contiguous": "Call .contiguous() on the operands first.",
    "in-place": "Use the form that returns a new tensor.",
    "out": "Use the form that returns a new tensor, and copy that.",
    "mixed-dtypes": "Cast the operands to one dtype first.",
    "cpu-operand": "Move every operand to the device first.",
    "empty": "Skip the call when a tensor is empty.",
    "zero-dim": "Give the tensor one dimension, with .reshape(1).",
}


class Result(NamedTuple):
    """What the analysis needs of a check's record."""

    id: str
    outcome: Outcome
    message: str = ""
    promise: str = ""
    reproducer: str = ""
    symptoms: Sequence[Symptom] = ()
    falls_back: bool = False

    @classmethod
    def of(cls, check: CheckRecord) -> Result:
        own = check.message, check.promise, check.reproducer, check.symptoms
        return cls(check.id, check.outcome, *own, falls_back=bool(check.measured.get("fallbacks")))


class Sighting(NamedTuple):
    check: Result
    symptom: Symptom

    @property
    def function(self) -> str:
        return self.check.id.partition("[")[0]


@dataclass(eq=False)
class Defect:
    sightings: list[Sighting]

    @cached_property
    def kind(self) -> DefectKind:
        return min((one.symptom.kind for one in self.sightings), key=DEFECT_KINDS.index)

    @cached_property
    def checks(self) -> list[str]:
        return sorted({one.check.id for one in self.sightings})

    @cached_property
    def models(self) -> list[str]:
        return sorted({scenario[0] for one in self.checks if (scenario := scenario_of(one))})

    @cached_property
    def operators(self) -> list[str]:
        """Those that the most models call come first."""
        named = [one for one in self.sightings if one.symptom.operator]
        in_models = Counter(one.symptom.operator for one in named if scenario_of(one.check.id))
        in_all = Counter(one.symptom.operator for one in named)
        return sorted(in_all, key=lambda name: (-in_models[name], name.startswith("_"), -in_all[name], name))

    @cached_property
    def example(self) -> Sighting:
        """The one whose script shows the defect best."""

        def merit(one: Sighting) -> tuple[bool, bool, bool, bool, int]:
            symptom = one.symptom
            is_main = symptom.operator in self.operators[:1]
            return (
                bool(symptom.reproducer),
                bool(one.check.reproducer),
                is_main,
                symptom.narrowed,
                -len(symptom.conditions),
            )

        return max((one for one in self.sightings if one.symptom.kind == self.kind), key=merit)

    @cached_property
    def conditions(self) -> set[str]:
        """Those that all its calls share."""
        of_calls = [one.symptom for one in self.sightings if one.symptom.operator]
        of_calls = [one for one in of_calls if one.kind == self.kind] or of_calls
        each = [set(one.conditions) for one in [one for one in of_calls if one.narrowed] or of_calls]
        if not each:
            return set()
        dtypes = [facts.value_of(one, "dtype") for one in each]
        # Operators differ in the length that they stand, and the title speaks of the first.
        lengths = [facts.length_of(one.conditions) for one in of_calls if one.operator == self.operators[0]]
        shortest = min(filter(None, lengths), default=0) * all(map(facts.length_of, each))
        shared = {one for one in set.intersection(*each) if not one.startswith("over=")}
        shared |= {f"dtype={one}" for one in dtypes if all(dtypes)}
        return shared | ({f"over={shortest}"} if shortest else set())

    @property
    def condition(self) -> str:
        return facts.in_words(self.conditions)

    @cached_property
    def title(self) -> str:
        check, symptom = self.example
        if not self.operators:
            return _title_without_a_call(self.kind, check, symptom)
        names = [name.upper() if _ACRONYMS.fullmatch(name) else name for name in self.operators]
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        subject, verb = ", ".join(names[:_MOST_NAMED]) + more, _VERBS[self.kind]
        if "backward" in self.conditions:
            subject = f"The gradient of {subject}"
        elif len(names) > 1:
            verb = re.sub(r"^is|(?<=sh)es\b|(?<=\w\w)s\b", lambda end: "are" * (end[0] == "is"), verb, count=1)
        if symptom.effect == "device":
            verb = f"put{'s' * (len(names) == 1)} the result on another device"
        elif re.match(r"x\d+ afterwards", symptom.message) and "in-place" not in symptom.conditions:
            verb = f"silently write{'s' * (len(names) == 1)} wrong values into an argument, such as a running statistic"
        errors = {error_words(one.symptom.message) for one in self.sightings} if self.kind == "raises" else ()
        error = f": {clipped(symptom.message, 90)}" if len(errors) == 1 else ""
        return f"{subject} {verb} {facts.in_words(self.conditions - {'backward'})}".rstrip() + error

    @property
    def workaround(self) -> str:
        """It follows from a condition without which the call was seen to be right."""
        if not self.operators or self.kind == "lenient":
            return ""
        conditions = self.conditions if self.example.symptom.narrowed else set()
        if way := next((words for fact, words in _WORKAROUNDS.items() if fact in conditions), None):
            return way
        if facts.value_of(conditions, "dtype"):
            return "Make the call in float32, outside autocast."
        if length := facts.length_of(conditions):
            return f"Split the work into parts of at most {length:,} elements."
        return "Make the call on the CPU, and move its result back."


def _title_without_a_call(kind: DefectKind, check: Result, symptom: Symptom) -> str:
    if kind == "leak":
        gauge, colon, _ = symptom.message.partition(": ")
        return f"A leak: {gauge} grows with every step" if colon else f"A leak in {check.id}"
    promise = check.promise.removesuffix(".") or check.id
    if kind == "missing" and (kernel := re.search(r"\b\w+::\w+", symptom.message)):
        return f"{kernel[0]} is missing"
    if kind in ("raises", "missing"):
        return f"{clipped(symptom.message, 110)} (in {check.id.partition('[')[0]})"
    opening = {"crash": "A crash in", "hang": "A hang in"}.get(kind, "It fails")
    return f'{opening} the check "{promise}"'
