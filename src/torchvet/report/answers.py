"""The two questions that a report opens with: can I train on it, and is it worth it?"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from torchvet.analysis import tiers
from torchvet.analysis.columns import Column
from torchvet.analysis.matrix import Matrix
from torchvet.errors import clipped
from torchvet.report import sentences
from torchvet.results.records import BenchRecord
from torchvet.results.vocabulary import WENT_WRONG

Tone = Literal["good", "bad", "doubt", "none"]
_MOST_NAMED = 3
_FURTHER_TIERS = {"mixed-precision": "in mixed precision", "multi-device": "on several devices"}


class Answer(NamedTuple):
    tone: Tone
    headline: str
    detail: str


def can_train(matrix: Matrix, column: Column) -> Answer:
    if not column.backend.available:
        state, reason = matrix.state(column), clipped(column.backend.reason.partition("\n")[0], 160)
        if state in ("broken", "wrong"):
            return Answer("bad", "No", f"{'It is broken' if state == 'broken' else 'It gives wrong results'}: {reason}")
        return Answer("none", state.capitalize(), reason)
    if column.backend.is_cpu_alias:
        return Answer("doubt", "Not established", "Its tensors are on the CPU, so no device was checked.")
    results = matrix.tiers[column]
    tier = results["training"]
    if not tier.earned:
        detail = _about_blockers(tier) + " Inference is earned." * results["inference"].earned
        return (
            Answer("bad", "No", detail) if tier.status == "not earned" else Answer("doubt", "Not established", detail)
        )
    if evidence := contradiction(column, "float32"):
        return Answer("doubt", "In doubt", f"Its checks pass, but {evidence}.")
    earned = [name for name in _FURTHER_TIERS if results[name].earned]
    doubted = ["mixed-precision"] if contradiction(column, "autocast") else []
    further = " and ".join(_FURTHER_TIERS[name] for name in earned if name not in doubted)
    parts = [f"Also {further}." if further else "In float32, on one device.", _other_trouble(matrix, column)]
    return Answer("good", "Yes", " ".join(filter(None, parts)))


def _about_blockers(tier: tiers.TierResult) -> str:
    needed, blockers = len(tiers.members(tier.name)), Counter(tier.blockers.values())
    if blockers["notrun"] == needed:
        return f"None of the {needed} checks that {tier.name} needs was run."
    passed = needed - blockers.total()
    return f"Of the {needed} checks that {tier.name} needs, {passed} pass, {sentences.tally(blockers)}."


def contradiction(column: Column, precision: str) -> str:
    """What a benchmark or the doctor has seen against a tier. As with the tiers, recurrent models are apart."""
    for rung in column.benches.values():
        is_ordinary = rung.precision == precision and not (rung.work and rung.work.family == "recurrent")
        if is_ordinary and (rung.verdict == "wrong" or rung.reproduced or rung.failure in ("crash", "timeout")):
            return f"the benchmark gave {rung.failure or 'wrong'}: {sentences.ladder(rung)}, size {rung.size}"
    for finding in (one for diagnosis in column.diagnoses for one in diagnosis.findings):
        if finding.blocking and finding.cause == "backend" and finding.kind != "fallback":
            return f"the doctor found a {finding.kind} in {finding.job}"
    return ""


def is_worth_it(matrix: Matrix, column: Column) -> Answer:
    ladders = [ladder for ladder in ladders_of(column) if ladder.rungs[0].mode == "training"]
    if not column.backend.available:
        return Answer("none", "Unknown", "Nothing ran.")
    if column.backend.device_type == "cpu" or column.backend.adapter == "cpu":
        return Answer("none", "The reference", "Other devices are timed against their machine's CPU.")
    if not ladders:
        return Answer("none", "Not measured", "These results hold no benchmark of training.")
    if winners := [ladder for ladder in ladders if ladder.winning]:
        return _about_wins(winners, len(ladders), can_train(matrix, column).tone == "good")
    timed = [rung for ladder in ladders for rung in ladder.rungs if rung.speedup]
    if not timed:
        return Answer("bad", "No", "No training step could be timed: each failed or was wrong.")
    speedups = [speedup for ladder in ladders for speedup in ladder.speedups]
    span = " to ".join(dict.fromkeys(map(sentences.factor, (min(speedups), max(speedups)))))
    untimed = [_name(ladder.rungs[0]) for ladder in ladders if not ladder.speedups]
    figures = f"up to size {max(rung.size for rung in timed)}: {span} the CPU's speed."
    figures += f" It failed on {_some(untimed)}." if untimed else ""
    if any(rung.verdict != "slower" for rung in timed):
        return Answer("doubt", "No clear win", f"Never clearly faster, {figures}")
    # Every GPU loses on a small enough model, so only ladders that stopped for good say no.
    if all(ladder.rungs[-1].stopped == "never" for ladder in ladders if ladder.speedups):
        return Answer("bad", "No", f"Slower, and not catching up, {figures}")
    return Answer("doubt", "Not at these sizes", f"Slower at every size timed, {figures}")


def _name(rung: BenchRecord) -> str:
    return rung.workload if rung.precision == "float32" else f"{rung.workload} in {rung.precision}"


def _about_wins(winners: list[Ladder], tried: int, is_sound: bool) -> Answer:
    best = sentences.factor(max(rung.speedup or 0 for ladder in winners for rung in ladder.winning))
    starts = _some([f"{_name(ladder.winning[0])} from size {ladder.winning[0].size}" for ladder in winners])
    share = f" on {len(winners)} of {tried} workloads" if tried > 1 else ""
    detail = f"Faster{share}: {starts}. Up to {best} the CPU's speed."
    if not is_sound:
        return Answer("doubt", "Faster, but not shown to be right", detail)
    return Answer("good", "Yes" if len(winners) == tried else "For some models", detail)


def _other_trouble(matrix: Matrix, column: Column) -> str:
    """A tier asks for ordinary models only, so a leak or a wrong operator must still be said."""
    wrong = {area: sum(counts[one] for one in WENT_WRONG) for area, counts in matrix.counts[column].items()}
    areas = [area for area in matrix.areas if wrong.get(area)]
    areas.sort(key=lambda area: area not in ("leaks", "freezes", "training"))
    total = sum(wrong.values())
    return f"But {total:,} other check{'s' * (total > 1)} went wrong, in {_some(areas)}." if total else ""


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


@dataclass(frozen=True)
class Ladder:
    name: str
    # The smallest first.
    rungs: list[BenchRecord]

    @property
    def speedups(self) -> list[float]:
        return [rung.speedup for rung in self.rungs if rung.speedup]

    @property
    def winning(self) -> list[BenchRecord]:
        """The `faster` rungs that no loss lies between. The first of them is the crossover."""
        wins: list[BenchRecord] = []
        for rung in reversed(self.rungs):
            if rung.verdict == "faster":
                wins.insert(0, rung)
            elif wins and rung.verdict != "inconclusive":
                break
        return wins

    @property
    def summary(self) -> str:
        sizes = [rung.size for rung in self.rungs if rung.speedup]
        if wins := self.winning:
            lost_again = any(rung.verdict == "slower" and rung.size > wins[-1].size for rung in self.rungs)
            best = sentences.factor(max(rung.speedup or 0 for rung in wins))
            text = f"faster from size {wins[0].size}{f' to {wins[-1].size}' if lost_again else ''}, by up to {best}"
        elif not sizes:
            text = "never timed"
        elif all(rung.verdict == "slower" for rung in self.rungs if rung.speedup):
            text = f"slower at every size timed, up to size {sizes[-1]}"
        else:
            text = f"no clear win up to size {sizes[-1]}"
        broken = next((rung for rung in self.rungs if rung.verdict in ("wrong", "failed")), None)
        return f"{text}; {_trouble(broken)} at size {broken.size}" if broken else text


def ladders_of(column: Column) -> list[Ladder]:
    return [Ladder(name, list(rungs)) for name, rungs in groupby(column.benches.values(), key=sentences.ladder)]


def _trouble(rung: BenchRecord) -> str:
    return "wrong answers" if rung.verdict == "wrong" else "out of memory" if rung.failure == "memory" else "failed"
