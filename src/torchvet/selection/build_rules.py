"""From results to rules."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple, cast

from torchvet.analysis import tiers
from torchvet.analysis.assessment import Assessment
from torchvet.analysis.cost_fit import costs_of
from torchvet.analysis.evidence import evidence_of
from torchvet.analysis.speedup import never_catches_up
from torchvet.errors import clipped
from torchvet.report import sentences
from torchvet.results.privacy import with_names
from torchvet.results.reader import DeviceResults
from torchvet.results.records import BenchRecord
from torchvet.results.vocabulary import MARGIN, MODES, PRECISIONS, TIERS, Mode, Precision
from torchvet.selection.rules import (
    OF_KNOWN_OPERATORS,
    DeviceRules,
    Point,
    Rule,
)


class _Timed(NamedTuple):
    work: float
    low: float
    high: float
    record: BenchRecord


def derive(results: Iterable[DeviceResults]) -> list[DeviceRules]:
    """Of results for the same device under several versions, the newest count. The CPU needs no rules."""
    # A device that has died since keeps the defects that were found on it.
    known = [
        one for one in results if (one.backend.available or one.checks or one.benches) and one.backend.adapter != "cpu"
    ]
    devices = map(_device_rules, sorted(known, key=lambda one: one.runs[-1].started if one.runs else ""))
    return list({device.identity: device for device in devices}.values())


def _device_rules(results: DeviceResults) -> DeviceRules:
    backend, assessment = results.backend, Assessment.of(results)
    # Results of earlier releases have none, and give the rules that they always gave.
    has_calls = any(one.right_calls or one.symptoms for one in results.checks.values())
    statuses = assessment.tiers if backend.available else {}
    ladders: dict[tuple[str, str, str], list[BenchRecord]] = {}
    for record in sorted(results.benches.values(), key=lambda record: record.size):
        # A win on fused arithmetic says nothing about other models of its size. The cost model knows of it.
        if record.work and record.mode in MODES and record.precision in PRECISIONS and record.workload != "elementwise":
            ladders.setdefault((record.mode, record.precision, record.workload), []).append(record)
    rules = DeviceRules(
        backend=backend.adapter,
        device_index=backend.device_index or 0,
        machine=backend.machine,
        name=backend.device_name or backend.adapter,
        versions=backend.versions,
        tiers=[name for name, status in statuses.items() if status == "earned"],
        partial_tiers=[name for name, status in statuses.items() if status == "earned with exceptions"],
        tiers_version=assessment.version,
        evidence=evidence_of([results]).packed() if has_calls else "",
        rules=[] if backend.emulation or backend.is_cpu_alias else [rule_of(records) for records in ladders.values()],
        costs=costs.packed() if (costs := costs_of(results)) and not backend.is_cpu_alias else "",
        adapter_file=backend.adapter_file and with_names(backend.adapter_file),
        simulated=backend.simulated,
        emulation=backend.emulation,
        right_rungs=[_rung_name(record) for record in results.benches.values() if record.speedup],
        untried_tiers=[
            name for name, status in statuses.items() if status == "not established" and not assessment.defects
        ],
    )
    return rules.with_defects(_defects(results, assessment))


def _defects(results: DeviceResults, assessment: Assessment) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {tier: [] for tier in TIERS}
    for record in results.benches.values():
        if record.reproduced and not record.is_recurrent:
            lowest = 2 if record.precision == "autocast" else 1 if record.mode == "training" else 0
            for name in TIERS[lowest:3]:
                found[name].append(OF_KNOWN_OPERATORS * assessment.explains(record) + defect_of(record))
    for name, tier in assessment.first_tiers.items():
        is_claimed = name == "mixed-precision" and "autocast" in results.backend.capabilities
        for check in (results.checks[one] for one in tier.blockers if one in results.checks):
            if check.reproduced or tiers.is_refused_essential(check) or (is_claimed and check.outcome == "unsupported"):
                found[name].insert(0, f"{check.outcome} in {check.id}")
                break
    return found


def defect_of(record: BenchRecord) -> str:
    what = clipped(record.message.partition("\n")[0], 160)
    return f"{record.failure} in {_rung_name(record)} ({what})"


def _rung_name(record: BenchRecord) -> str:
    return f"{sentences.ladder(record)}, size {record.size}"


def rule_of(records: Sequence[BenchRecord]) -> Rule:
    """From the rungs of one ladder, the smallest first."""
    works = [record.work.as_work() for record in records if record.work]
    timed = [
        _Timed(work.per_operator, record.speedup_low, record.speedup_high, record)
        for work, record in zip(works, records, strict=True)
        if record.speedup and record.speedup_low and record.speedup_high
    ]
    timed.sort(key=lambda rung: rung.work)
    failed = [(work, record) for work, record in zip(works, records, strict=True) if record.failure]
    wins_from, wins_up_to = _winning(timed)
    if wins_from and any(record.failure not in ("memory", "workload") for _, record in failed):
        wins_up_to = wins_up_to or timed[-1].work
    loses_up_to, loses_from = _losing(timed)
    return Rule(
        mode=cast(Mode, records[0].mode),
        precision=cast(Precision, records[0].precision),
        workload=records[0].workload,
        family=works[-1].family,
        wins_from=_rounded(wins_from),
        wins_up_to=_rounded(wins_up_to),
        loses_up_to=_rounded(loses_up_to),
        loses_from=_rounded(loses_from),
        too_large=min((work.memory for work, record in failed if record.failure == "memory"), default=None),
        defect=next((defect_of(record) for _, record in failed if record.reproduced), ""),
        measured=[Point(one.record.size, _rounded(one.work) or 1, _rounded(one.record.speedup) or 1) for one in timed],
    )


def _winning(timed: Sequence[_Timed]) -> tuple[float | None, float | None]:
    """From where the interval's lower end passes the margin, until a larger rung is slower."""
    verdicts = [rung.record.verdict for rung in timed]
    if "faster" not in verdicts:
        return None, None
    last = max(place for place, verdict in enumerate(verdicts) if verdict == "faster")
    after_losses = max((place + 1 for place in range(last) if verdicts[place] == "slower"), default=0)
    first = verdicts.index("faster", after_losses)
    points = [(rung.work, rung.low) for rung in timed]
    upper = _crossing(points[last], points[last + 1], MARGIN) if "slower" in verdicts[last:] else None
    return _crossing(points[first], points[first - 1] if first else None, MARGIN), upper


def _losing(timed: Sequence[_Timed]) -> tuple[float | None, float | None]:
    """Up to where the interval's upper end is below the margin; and from where on the device is lost for good."""
    verdicts = [rung.record.verdict for rung in timed]
    points = [(rung.work, rung.high) for rung in timed]
    before_wins = verdicts[: verdicts.index("faster")] if "faster" in verdicts else verdicts
    up_to = beyond = None
    if "slower" in before_wins:
        last = max(place for place, verdict in enumerate(before_wins) if verdict == "slower")
        up_to = _crossing(points[last], points[last + 1] if last + 1 < len(points) else None, 1 / MARGIN)
    if verdicts[-1:] == ["slower"] and "faster" in verdicts:
        beyond = timed[-1].work
    elif verdicts[-2:] == ["slower"] * 2:
        pair = [rung.record for rung in timed[-2:]]
        if never_catches_up([median(one.cpu_times) for one in pair], [median(one.device_times) for one in pair]):
            beyond = timed[-1].work
    return up_to, beyond


def _crossing(known: tuple[float, float], neighbour: tuple[float, float] | None, level: float) -> float:
    """The work at which the speed-up is `level`, on a straight line between two rungs in logarithms.

    Past the ladder's end it is taken to change as fast as it can, which is in proportion to the work.
    """
    work, speedup = known
    if neighbour is None:
        return work * level / speedup
    share = math.log(level / speedup) / (math.log(neighbour[1] / speedup) or 1)
    return float(work * (neighbour[0] / work) ** min(1.0, max(0.0, share)))


def _rounded(value: float | None) -> float | None:
    if value is None:
        return None
    short = float(f"{value:.3g}")
    return int(short) if short >= 100 else short
