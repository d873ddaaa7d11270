"""What a device's results say about the calls of a model that it has never run.

Selection imports this, so it needs neither pydantic nor the reader.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from torchvet.analysis.packing import pack, unpack
from torchvet.results import facts
from torchvet.results.facts import Facts

Verdict = Literal["right", "wrong", "does-not-run", "unknown"]
# The operator of a trigger that every step meets.
EVERY_STEP = "every-step"
# That of a trigger which any call can meet, as by a dtype that the backend lacks.
ANY_CALL = "any-call"
# The end of the title of a trigger that comes from a benchmark.
IN_A_BENCH = "may go wrong, by what the benchmark showed"
# The place of the optimizer's calls.
UPDATE = "the optimizer"
# What a model can have beside its calls, and the check that shows whether the device copes. Each counts as a call.
TRAITS = {
    "tied-weights": "training::test_moving_a_module_keeps_tied_weights_tied",
    "frozen-parameters": "training::test_frozen_parameters_leave_other_gradients_right",
    "dropout-in-training": "rng::test_dropout_drops_its_share_in_both_passes",
}
# Kernels do not differ by these, or not enough to ask for each to have been tried.
_INESSENTIAL = {*(f"rank={rank}" for rank in range(5)), *(f"over={one}" for one in facts.LENGTHS[:-1]), "zero-dim"}
_WEIGHTS = {"dtype": 2.0, "backward": 2.0, "over": 0.3}


class Trigger(NamedTuple):
    """The calls that meet a defect."""

    title: str
    kind: str
    operator: str
    conditions: Sequence[str]
    # The lines of those that failed.
    calls: Sequence[str]


class Hit(NamedTuple):
    title: str
    kind: str
    layer: str
    call: str
    # Whether every call that was seen to meet the defect's conditions went wrong.
    is_certain: bool = True


@dataclass
class Prediction:
    hits: list[Hit] = field(default_factory=list)
    # Calls that are as near to one that failed as to one that was right.
    doubts: list[Hit] = field(default_factory=list)
    # For each call that nothing covers, its first layer.
    uncovered: dict[str, str] = field(default_factory=dict)

    @property
    def verdict(self) -> Verdict:
        """A model that does not run gives no wrong answer, so that comes first, unless it is less certain."""
        if hits := [one for one in self.hits if one.is_certain] or self.hits:
            return "wrong" if all(one.kind == "wrong" for one in hits) else "does-not-run"
        return "unknown" if self.uncovered else "right"


@dataclass
class Evidence:
    # The worst defect's first.
    triggers: list[Trigger]
    # The lines of the calls that were right.
    right: list[str]

    def packed(self) -> str:
        return pack([self.triggers, self.right])

    @classmethod
    def unpacked(cls, text: str) -> Evidence:
        """Raises `ValueError` for text that `packed` did not write."""
        return unpack(text, lambda parts: cls([Trigger(*one) for one in parts[0]], parts[1]))

    def updated_by(self, new: Evidence, *, has_models: bool) -> Evidence:
        """A trigger stays until a run with the built-in models has had each of its calls right."""
        right = set(new.right) if has_models else set()
        kept = [one for one in self.triggers if not (one.calls and right.issuperset(one.calls))]
        kept = [one for one in kept if one.operator != ANY_CALL]
        triggers = {json.dumps(one[1:]): one for one in (*new.triggers, *kept)}
        failed = {line for one in new.triggers for line in one.calls}
        return Evidence(list(triggers.values()), sorted({*self.right} - failed | {*new.right}))

    def predict(self, calls: Mapping[str, str]) -> Prediction:
        """`calls` gives the layer for each call's line."""
        prediction, hits = Prediction(), dict[str, tuple[int, Hit]]()
        for line, layer in calls.items():
            call = facts.parse(line)
            is_covered = self._covers(call)
            for place, trigger in (*self._triggers.get(call.operator, ()), *self._triggers.get(ANY_CALL, ())):
                is_met = self._meets(call, trigger)
                is_covered &= is_met is not None
                if is_met is None:
                    prediction.doubts.append(Hit(trigger.title, trigger.kind, layer, line))
                elif is_met:
                    # The check of a trait has many layers, and this model may have none of those that failed.
                    is_certain = call.operator not in TRAITS and not self._exceptions(call.operator, trigger)
                    if trigger.title not in hits or is_certain > hits[trigger.title][1].is_certain:
                        hits[trigger.title] = place, Hit(trigger.title, trigger.kind, layer, line, is_certain)
            if not is_covered:
                prediction.uncovered[line] = layer
        prediction.hits = [hit for _, hit in sorted(hits.values())]
        return prediction

    @cached_property
    def _triggers(self) -> dict[str, list[tuple[int, Trigger]]]:
        found: dict[str, list[tuple[int, Trigger]]] = {}
        for place, one in enumerate(self.triggers):
            found.setdefault(one.operator, []).append((place, one))
        return found

    @cached_property
    def _right(self) -> dict[str, list[Facts]]:
        found: dict[str, list[Facts]] = {}
        for one in map(facts.parse, self.right):
            found.setdefault(one.operator, []).append(one)
        return found

    def _covers(self, call: Facts) -> bool:
        """Whether each of its facts was in a right call of the same operator, dtype and pass."""
        same = {word for word in call.words if word == "backward" or word.startswith("dtype=")}
        alike = [one.words for one in self._right.get(call.operator, ()) if one.meets(same)]
        return bool(alike) and call.words - _INESSENTIAL <= frozenset().union(*alike)

    def _meets(self, call: Facts, trigger: Trigger) -> bool | None:
        """None if the evidence is divided.

        A right call that meets the conditions shows that they are not all. Then the nearest call decides. But if many
        were silently wrong, and some with the very facts of right ones, the cause lies elsewhere and no call is safe.
        """
        if not call.meets(trigger.conditions):
            return False
        if not ((right := self._exceptions(call.operator, trigger)) and trigger.calls):
            return True
        # Where length is a condition, a shorter call that was right shows nothing, however alike it is.
        longest = max(facts.length_of(one.words) for one in right)
        if facts.length_of(trigger.conditions) and facts.length_of(call.words) > longest:
            return True
        failed = list(map(facts.parse, trigger.calls))
        to_right, to_failed = _distance(call, right), _distance(call, failed)
        if to_failed < to_right:
            return True
        is_unexplained = trigger.kind == "wrong" and 2 * len(failed) >= len(right) and {*failed} & {*right}
        return None if to_right == to_failed or is_unexplained else False

    def _exceptions(self, operator: str, trigger: Trigger) -> list[Facts]:
        """The right calls that meet the trigger's conditions."""
        return [one for one in self._right.get(operator, ()) if one.meets(trigger.conditions)]


def _distance(call: Facts, others: Iterable[Facts]) -> float:
    """To the nearest of the others."""
    return min(
        round(sum(_WEIGHTS.get(word.partition("=")[0], 1.0) for word in call.words ^ one.words), 3) for one in others
    )
