"""The two questions that a report opens with: can I train on it, and is it worth it?"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

from torchvet.analysis import tiers
from torchvet.analysis.assessment import USES, Assessment
from torchvet.analysis.columns import Column
from torchvet.analysis.defects import Defect
from torchvet.analysis.matrix import Matrix
from torchvet.errors import clipped
from torchvet.report import sentences
from torchvet.results.records import BenchRecord

Tone = Literal["good", "bad", "doubt", "none"]
_MOST_NAMED = 3
_MOST_DEFECTS = 5
_BASIC = "For basic models"
_BASICS_TRAIN = "An MLP, a CNN and a transformer train right"
_NO_MODELS = "The built-in models were not tried: they need level standard."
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
    assessment = matrix.assessments[column]
    answer = about_training(assessment)
    if answer.headline.startswith(("Yes", _BASIC)) and (evidence := contradiction(matrix, column, "float32")):
        return Answer("doubt", "In doubt", f"{answer.detail} But {evidence}.")
    if answer.tone == "good" and (evidence := contradiction(matrix, column, "autocast")):
        return Answer("doubt", "Yes, except in mixed precision", f"{answer.detail} But {evidence}.")
    is_whole = matrix.state(column) == "finished" and not matrix.total(column)["error"] and "chosen" not in column.scope
    if answer.tone == "good" and not is_whole:
        return Answer("doubt", "Yes, so far", f"{answer.detail} But some of the other checks have no result.")
    return answer


def about_training(assessment: Assessment) -> Answer:
    """From the table of models. It is a plain "Yes" only if all of that is right, and nothing harmful is known."""
    if assessment.version == 1:
        return _without_models(assessment)
    status, works = assessment.tiers["training"], _what_works(assessment)
    named = worst_for_models(assessment)
    if status == "not earned":
        return Answer("bad", "No", f"{works} {_worst(named)}".strip())
    if status == "not established":
        unrun = [one for one in assessment.first_tiers["training"].blockers.values() if one in tiers.SILENT]
        missing = f" {len(unrun)} of the basic checks did not run." * bool(unrun)
        return Answer("doubt", "Not established", f"{works}{missing} {_worst(named)}".strip())
    if named:
        more = len(assessment.defects) - len(named)
        rest = f" It has {more:,} more defect{'s' * (more > 1)}." * bool(more)
        return Answer("doubt", f"Yes, except: {'; '.join(one.title for one in named)}", works + rest)
    if status != "earned":
        return Answer("doubt", "Yes, except for some models", works)
    if (mixed := assessment.tiers["mixed-precision"]) != "earned":
        how = "that mixed precision was not tried" if mixed == "not established" else "in mixed precision"
        return Answer("doubt", f"Yes, except {how}", works)
    count = len(assessment.defects)
    minor = f" It has {count:,} minor defect{'s' * (count > 1)}, which none of them meets."
    return Answer("good", "Yes", works + minor * bool(count))


def worst_for_models(assessment: Assessment) -> list[Defect]:
    """What float32 models meet comes first, with at least one defect that stops a model if there is any."""
    cells = assessment.models.values()
    in_float32 = {one for own in cells for use in USES[:2] for one in own[use].defects}
    in_basics = set(assessment.behind(tiers.members("training")))
    in_mixed = {one for own in cells for one in own["mixed-precision"].defects}
    harmful = {one for one in assessment.defects if one.kind in ("wrong", "crash", "hang", "leak")}
    ranked = [one for part in (in_float32, in_basics, in_mixed) for one in assessment.defects if one in part]
    # Beside those that models meet, the others would only be noise.
    ranked = ranked or [one for one in assessment.defects if one in harmful]
    named = list(dict.fromkeys(ranked))[:_MOST_DEFECTS]
    stopping = [one for one in ranked if one in in_float32 and one.kind != "wrong"]
    return [*named[:-1], stopping[0]] if stopping and stopping[0] not in named else named


def _worst(defects: list[Defect]) -> str:
    return f"The worst: {'; '.join(one.title for one in defects[:_MOST_NAMED])}." if defects else ""


def _what_works(assessment: Assessment) -> str:
    total, (inferring, training, mixed) = len(assessment.models), map(assessment.right_models, USES)
    if len(inferring) == len(training) == len(mixed) == total:
        return f"All {total} built-in models are right in inference, in training and in mixed precision."
    names = f" ({', '.join(training)})" if 0 < len(training) < total else ""
    untried = sum(any(cell.status == "not tried" for cell in own.values()) for own in assessment.models.values())
    return (
        f"Of {total} built-in models, {len(training)} train right{names}, {len(inferring)} are right in inference, "
        f"and {len(mixed)} in mixed precision." + f" {untried} were not tried in full." * bool(untried)
    )


def _without_models(assessment: Assessment) -> Answer:
    """The tiers of version 1 speak only for an MLP, a CNN and a transformer."""
    results = assessment.first_tiers
    tier, worst = results["training"], _worst(worst_for_models(assessment))
    if not tier.earned:
        detail = f"{_about_blockers(tier)}{' Inference is earned.' * results['inference'].earned}"
        if tier.status == "not established":
            return Answer("doubt", "Not established", f"{detail} {worst}".strip())
        if not assessment.failed_steps("training") and (named := worst_for_models(assessment)):
            titles = "; ".join(one.title for one in named[:_MOST_NAMED])
            return Answer("doubt", f"{_BASIC}, except: {titles}", f"{_BASICS_TRAIN}. {detail} {_NO_MODELS}")
        return Answer("bad", "No", f"{detail} {worst}".strip())
    further = " and ".join(words for name, words in _FURTHER_TIERS.items() if results[name].earned)
    detail = f"{_BASICS_TRAIN}{f', also {further}' * bool(further)}."
    return Answer("doubt", _BASIC, f"{detail} {_NO_MODELS} {worst}".strip())


def _about_blockers(tier: tiers.TierResult) -> str:
    needed, blockers = len(tiers.members(tier.name)), Counter(tier.blockers.values())
    if blockers["notrun"] == needed:
        return f"None of the {needed} checks that {tier.name} needs was run."
    passed = needed - blockers.total()
    return f"Of the {needed} checks that {tier.name} needs, {passed} pass, {sentences.tally(blockers)}."


def contradiction(matrix: Matrix, column: Column, precision: str) -> str:
    """What a benchmark or the doctor has seen against a tier."""
    if rung := column.wrong_bench(precision, matrix.assessments[column].explains):
        return f"the benchmark gave {rung.failure or 'wrong'}: {sentences.ladder(rung)}, size {rung.size}"
    finding = column.blocking_finding
    return f"the doctor found a {finding.kind} in {finding.job}" if finding else ""


def is_worth_it(matrix: Matrix, column: Column) -> Answer:
    ladders = [ladder for ladder in ladders_of(column) if ladder.rungs[0].mode == "training"]
    if not column.backend.available:
        return Answer("none", "Unknown", "Nothing ran.")
    if column.backend.device_type == "cpu" or column.backend.adapter == "cpu":
        return Answer("none", "The reference", "Other devices are timed against their machine's CPU.")
    if not ladders:
        return Answer("none", "Not measured", "These results hold no benchmark of training.")
    if winners := [ladder for ladder in ladders if ladder.winning]:
        precisions = {"float32", *(ladder.rungs[0].precision for ladder in winners)}
        earned = matrix.assessments[column].tiers
        statuses = {
            "" if contradiction(matrix, column, one) else earned["mixed-precision" if one == "autocast" else "training"]
            for one in precisions
        }
        return _about_wins(winners, len(ladders), statuses)
    timed = [rung for ladder in ladders for rung in ladder.rungs if rung.speedup]
    if not timed:
        return Answer("bad", "No", "No training step could be timed: each failed or was wrong.")
    speedups = [speedup for ladder in ladders for speedup in ladder.speedups]
    span = " to ".join(dict.fromkeys(map(sentences.factor, (min(speedups), max(speedups)))))
    untimed = [_name(ladder.rungs[0]) for ladder in ladders if not ladder.speedups]
    tops = [f"{_name(ladder.rungs[0])} {_top(ladder)}" for ladder in ladders if ladder.speedups]
    figures = f"at {span} the CPU's speed. Timed: {'; '.join(tops)}."
    figures += f" It failed on {_some(untimed)}." if untimed else ""
    if any(rung.verdict != "slower" for rung in timed):
        return Answer("doubt", "No clear win", f"Never clearly faster, {figures}")
    # Every GPU loses on a small enough model, so only ladders that stopped for good say no.
    if all(ladder.rungs[-1].stopped == "never" for ladder in ladders if ladder.speedups):
        return Answer("bad", "No", f"Slower, and the gap in time grows with the size, {figures}")
    return Answer("doubt", "Not at these sizes", f"Slower at every size timed, {figures}")


def _top(ladder: Ladder) -> str:
    timed = [rung for rung in ladder.rungs if rung.speedup]
    return f"{'up to' if len(timed) > 1 else 'only at'} size {timed[-1].size}"


def _name(rung: BenchRecord) -> str:
    return rung.workload if rung.precision == "float32" else f"{rung.workload} in {rung.precision}"


def _about_wins(winners: list[Ladder], tried: int, statuses: set[str]) -> Answer:
    best = sentences.factor(max(rung.speedup or 0 for ladder in winners for rung in ladder.winning))
    starts = _some([f"{_name(ladder.winning[0])} from size {ladder.winning[0].size}" for ladder in winners])
    share = f" on {len(winners)} of {tried} workloads" if tried > 1 else ""
    detail = f"Faster{share}: {starts}. Up to {best} the CPU's speed."
    if statuses - {"earned", "earned with exceptions"}:
        return Answer("doubt", "Faster, but not shown to be right", detail)
    if "earned with exceptions" in statuses:
        return Answer("doubt", "For some models", f"{detail} It gets some models wrong, so check yours first.")
    return Answer("good", "Yes" if len(winners) == tried else "For some models", detail)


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
