"""What changed between two sets of results."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from statistics import geometric_mean
from typing import Literal, NamedTuple, get_args

from torchvet.analysis.columns import Column
from torchvet.analysis.defects import Defect
from torchvet.analysis.matrix import Matrix
from torchvet.results.baseline import added_fingerprints
from torchvet.results.records import BenchRecord
from torchvet.results.units import with_prefix
from torchvet.results.vocabulary import DEFECTS, MARGIN, TIERS, WENT_WRONG, Outcome

Kind = Literal[
    "new defect",
    "changed defect",
    "mended defect",
    "backend lost",
    "tier lost",
    "regressed",
    "slower",
    "missing",
    "now falls back",
    "changed",
    "new",
    "fixed",
    "faster",
    "tier earned",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
_TIER_RANKS = {"earned with exceptions": 1, "earned": 2}


class Change(NamedTuple):
    kind: Kind
    # A check's id, a defect's title, a tier, a bench's rung or a backend.
    subject: str
    old: str
    new: str
    is_regression: bool
    message: str = ""


@dataclass
class Comparison:
    old: Column | None
    new: Column | None
    changes: list[Change] = field(default_factory=list)
    # The causes behind the changes of checks.
    defects: list[Change] = field(default_factory=list)
    # Checks and rungs that have a result on both sides.
    compared: int = 0


class _Result(NamedTuple):
    outcome: Outcome = "notrun"
    baseline: str = ""
    support: str = ""
    message: str = ""
    fingerprints: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.outcome} (flaky)" if self.baseline == "flaky" else self.outcome


def compare(old: Matrix, new: Matrix, *, allow_missing: bool = False) -> list[Comparison]:
    """What held and now has no result is a regression, unless `allow_missing`."""
    comparisons = _paired(old.columns, new.columns)
    for one in comparisons:
        before, after = (_results(matrix, column) for matrix, column in ((old, one.old), (new, one.new)))
        was_there = bool(one.old and one.old.backend.available)
        if one.old and was_there and not (one.new and one.new.backend.available):
            state, reason = (new.state(one.new), one.new.backend.reason) if one.new else ("no results", "")
            is_regression = bool(one.new) or not allow_missing
            one.changes = [Change("backend lost", one.old.title, "available", state, is_regression, reason)]
            continue
        one.compared = len(before.keys() & after.keys())
        one.changes += _check_changes(before, after, allow_missing)
        if one.old and one.new:
            one.compared += len(one.old.benches.keys() & one.new.benches.keys())
            shared = before.keys() & after.keys()
            defects = _defect_changes(old.assessments[one.old].defects, new.assessments[one.new].defects, shared)
            one.defects = sorted(defects, key=lambda change: KINDS.index(change.kind))
            one.changes += _tier_changes(old, new, one.old, one.new, allow_missing)
            one.changes += _bench_changes(one.old, one.new, allow_missing)
        one.changes.sort(key=lambda change: (KINDS.index(change.kind), not change.is_regression, not change.message))
    return comparisons


def _paired(old: list[Column], new: list[Column]) -> list[Comparison]:
    """Versions change from one night to the next, so columns pair by ever less of what they share."""
    if len(old) == len(new) == 1:
        return [Comparison(old[0], new[0])]

    def torch(column: Column) -> str:
        return column.backend.versions.get("torch", "")

    likenesses: list[Callable[[Column], object]] = [
        lambda one: (one.os, one.backend.device_name, one.backend.versions, one.backend.device_index),
        lambda one: (one.os, one.backend.device_name, torch(one), one.backend.device_index),
        lambda one: (one.os, one.backend.device_name, torch(one)),
        lambda one: (one.os, one.backend.device_name, torch(one).split(".")[:2]),
        lambda one: (one.os, one.backend.device_name, one.backend.device_index),
        lambda one: (one.os.split()[:1], one.backend.device_name),
        lambda one: (one.os.split()[:1], torch(one)),
        lambda one: one.os.split()[:1],
        lambda one: None,
    ]
    partners: dict[Column, Column] = {}
    for likeness in likenesses:
        groups: dict[str, tuple[list[Column], list[Column]]] = {}
        for side, columns in enumerate((old, new)):
            for column in columns:
                if column not in partners and column not in partners.values():
                    groups.setdefault(repr((column.backend.adapter, likeness(column))), ([], []))[side].append(column)
        partners |= {olds[0]: news[0] for olds, news in groups.values() if len(olds) == len(news) == 1}
    added = [Comparison(None, column) for column in new if column not in partners.values()]
    return [*(Comparison(column, partners.get(column)) for column in old), *added]


def _results(matrix: Matrix, column: Column | None) -> dict[str, _Result]:
    if column is None:
        return {}
    rows = matrix.checks_of(column)
    rows = rows[rows["outcome"] != "notrun"]
    fields = zip(*(rows[name].tolist() for name in _Result._fields), strict=True)
    return dict(zip(rows["id"].tolist(), map(_Result._make, fields), strict=True))


def _check_changes(before: dict[str, _Result], after: dict[str, _Result], allow_missing: bool) -> Iterator[Change]:
    for check in before | after:
        old, new = before.get(check, _Result()), after.get(check, _Result())
        if kind := _kind(old, new):
            is_regression = kind == "regressed" or (kind == "missing" and old.outcome == "pass" and not allow_missing)
            message = new.message if new.outcome in WENT_WRONG or kind in ("regressed", "changed") else ""
            if old.outcome == new.outcome and kind == "regressed":
                message = f"It has one more defect: {'; '.join(added_fingerprints(old.fingerprints, new.fingerprints))}"
            yield Change(kind, check, str(old), str(new), is_regression, message.partition("\n")[0])


def _kind(old: _Result, new: _Result) -> Kind | None:
    if old.outcome == new.outcome:
        if added_fingerprints(old.fingerprints, new.fingerprints):
            return "regressed"
        return "now falls back" if (old.support, new.support) == ("device", "fallback") else None
    if "notrun" in (old.outcome, new.outcome):
        return "new" if old.outcome == "notrun" else "missing"
    if new.outcome == "pass":
        return "fixed"
    got_worse = new.outcome in DEFECTS and old.outcome not in ("crash", "timeout", "error")
    return "regressed" if old.outcome == "pass" or got_worse else "changed"


def _defect_changes(old: Sequence[Defect], new: Sequence[Defect], shared: Collection[str]) -> Iterator[Change]:
    """Two defects are one if they have a symptom in common. Their checks count as the regressions."""

    def marks(defect: Defect) -> set[tuple[str, str, str]]:
        seen = (one for one in defect.sightings if one.check.id in shared)
        # Results of earlier releases have no symptoms, and name at most one operator for a check.
        return {(defect.kind, check.id, (one.subcase or one.operator) * has_symptoms) for check, one in seen}

    has_symptoms = all(any(one.check.symptoms for d in side for one in d.sightings) for side in (old, new) if side)
    before, after = ({defect: own for defect in side if (own := marks(defect))} for side in (old, new))
    earlier = {mark: defect for defect, own in before.items() for mark in own}
    still_there = set().union(*after.values())
    for defect, own in after.items():
        now = _extent(defect, own)
        if not (known := [earlier[mark] for mark in sorted(own) if mark in earlier]):
            yield Change("new defect", defect.title, "absent", now, False)
        elif own - earlier.keys() or before[known[0]] - still_there:
            yield Change("changed defect", defect.title, _extent(known[0], before[known[0]]), now, False)
    for defect, own in before.items():
        if not own & still_there and all(check in shared for check in defect.checks):
            yield Change("mended defect", defect.title, _extent(defect, own), "absent", False)


def _extent(defect: Defect, marks: Collection[tuple[str, str, str]]) -> str:
    count = len({check for _, check, _ in marks})
    return f"{defect.kind} in {count} check{'s' * (count > 1)}"


def _tier_changes(old: Matrix, new: Matrix, was: Column, now: Column, allow_missing: bool) -> Iterator[Change]:
    """Tiers of version 2 are compared if both sides have them."""
    has_models = old.assessments[was].version == new.assessments[now].version > 1
    for name in TIERS:
        before, after = (
            matrix.assessments[column].tiers[name] if has_models else matrix.tiers[column][name].status
            for matrix, column in ((old, was), (new, now))
        )
        gain = _TIER_RANKS.get(after, 0) - _TIER_RANKS.get(before, 0)
        if gain > 0:
            yield Change("tier earned", name, before, after, False)
        elif gain < 0:
            only_missing = after == "not established" and set(new.tiers[now][name].blockers.values()) <= {"notrun"}
            yield Change("tier lost", name, before, after, not (only_missing and allow_missing))


def _bench_changes(was: Column, now: Column, allow_missing: bool) -> Iterator[Change]:
    def label(bench: BenchRecord) -> str:
        return f"{bench.workload} {bench.mode}, {bench.precision}"

    for key, new in now.benches.items():
        old = was.benches.get(key)
        rung = f"{label(new)}, size {new.size}"
        # A workload that fails on the CPU too says nothing of the device.
        broke = new.verdict in ("wrong", "failed") and new.failure != "workload"
        message = new.message.partition("\n")[0]
        if old is None:
            if broke and new.failure != "memory":
                yield Change("new", rung, "notrun", new.verdict, False, message)
        elif broke and (old.speedup or (old.verdict, new.verdict) == ("failed", "wrong")):
            yield Change("regressed", rung, "right" if old.speedup else old.verdict, new.verdict, True, message)
        elif new.speedup and not old.speedup:
            yield Change("fixed", rung, old.verdict, "right", False)
        elif kind := _beyond_noise(old, new):
            yield Change(kind, rung, _pace(old), _pace(new), kind == "slower")
    # A ladder stops where its budget ends, so single rungs come and go.
    timed = {label(bench) for bench in was.benches.values() if bench.speedup}
    for ladder in sorted(timed - {label(bench) for bench in now.benches.values()}):
        yield Change("missing", ladder, "timed", "notrun", not allow_missing and (now.cut_short or not now.benches))


def _beyond_noise(old: BenchRecord, new: BenchRecord) -> Literal["slower", "faster"] | None:
    """The speed-up must move, since a busy machine slows both sides; and the device's own time, or it was the CPU."""
    if not (old.speedup and new.speedup and old.device_times and new.device_times):
        return None
    noise = math.hypot(*(math.log((one.speedup_high or math.inf) / (one.speedup_low or 1)) / 2 for one in (old, new)))
    lost = math.log(old.speedup / new.speedup)
    added = math.log(geometric_mean(new.device_times) / geometric_mean(old.device_times))
    if min(lost - noise, added) > math.log(MARGIN):
        return "slower"
    return "faster" if min(-lost - noise, -added) > math.log(MARGIN) else None


def _pace(bench: BenchRecord) -> str:
    return f"{with_prefix(geometric_mean(bench.device_times), 's')} a step ({bench.speedup:.2g}x the CPU's speed)"
