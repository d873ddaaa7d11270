"""From results to the evidence that predictions are made from."""

from __future__ import annotations

from collections.abc import Sequence

from torchvet.analysis import tiers
from torchvet.analysis.assessment import Assessment
from torchvet.analysis.columns import Column
from torchvet.analysis.defects import Result
from torchvet.analysis.prediction import ANY_CALL, EVERY_STEP, IN_A_BENCH, TRAITS, Evidence, Trigger
from torchvet.results.facts import UNUSUAL
from torchvet.results.reader import DeviceResults
from torchvet.results.records import BenchRecord
from torchvet.results.vocabulary import SEVERITY

_LAYERS = ("attention", "lstm", "gru")


def evidence_of(devices: Sequence[DeviceResults]) -> Evidence:
    """Of like devices, the worst result of each check stands."""
    backend = devices[0].backend
    by_severity = sorted(
        (one for d in devices for one in d.checks.values()), key=lambda one: SEVERITY.index(one.outcome)
    )
    checks = {one.id: one for one in by_severity}
    assessment = Assessment(backend, map(Result.of, checks.values()))
    calls: dict[tuple[str, str, str, tuple[str, ...]], set[str]] = {}
    for defect in assessment.defects:
        for symptom in (one.symptom for one in defect.sightings):
            if symptom.operator and symptom.kind != "lenient" and not UNUSUAL & {*symptom.conditions}:
                key = defect.title, symptom.kind, symptom.operator, tuple(symptom.conditions)
                calls.setdefault(key, set()).update(symptom.calls)
    triggers = [Trigger(*key, sorted(lines)) for key, lines in calls.items()]
    triggers += [
        Trigger(f"The backend has no {dtype}", "missing", ANY_CALL, [f"{role}={dtype}"], [])
        for dtype in backend.absent_dtypes
        for role in ("dtype", "into")
    ]
    right = {line for one in by_severity for line in one.right_calls}
    for trait, check in TRAITS.items():
        triggers += [Trigger(one.title, one.kind, trait, [], [trait]) for one in assessment.behind([check])]
        right |= {trait} if check in checks and checks[check].outcome == "pass" else set()
    column = Column(list(devices))
    is_doubted = column.wrong_bench("float32", assessment.explains) or column.blocking_finding
    for bench in (one for one in column.benches.values() if one.reproduced and one.wrong_operators):
        # Operators that share a defect share a kernel.
        alike = (one.operators for one in assessment.defects if one.kind == "wrong")
        named = {*bench.wrong_operators}.union(*(one for one in alike if {*one} & {*bench.wrong_operators}))
        conditions = ["backward"] * (bench.mode == "training")
        triggers += [Trigger(f"{one} {IN_A_BENCH}", "wrong", one, conditions, []) for one in sorted(named)]
    for bench in (one for one in column.benches.values() if one.failure and one.reproduced is not False):
        if bench.failure == "error":  # it is loud, so it only leaves the models with those operators uncovered
            suspects = _suspects(bench, column)
            right = {line for line in right if line.partition(" ")[0] not in suspects}
        elif bench.reproduced and bench.is_recurrent:
            kind = {"crash": "crash", "timeout": "hang"}.get(bench.failure or "", "wrong")
            conditions = ["backward"] * (bench.mode == "training")
            triggers += [Trigger(f"{one} {IN_A_BENCH}", kind, one, conditions, []) for one in _suspects(bench, column)]
    for use in ("inference", "training"):
        line = f"{EVERY_STEP} {use}"
        triggers += [
            Trigger(one.title, one.kind, EVERY_STEP, [use], [line]) for one in assessment.spoiling_every_step(use)
        ]
        # A step that went wrong in a known call is no obstacle to a model without that call.
        are_settled = all(
            name in checks and (checks[name].outcome == "pass" or assessment.behind([name]))
            for name in tiers.steps(use)
        )
        right |= {line} if are_settled and not (assessment.spoiling_every_step(use) or is_doubted) else set()
    # Calls on the CPU under another name show nothing about any device.
    return Evidence(triggers, [] if backend.is_cpu_alias else sorted(right))


def _suspects(failed: BenchRecord, column: Column) -> list[str]:
    """The operators that no right step had; and of those only the attention or recurrent layers, if there are any."""
    right = (one.work for one in column.benches.values() if one.speedup and one.work and one.mode == failed.mode)
    cleared = {call.operator for work in right for call in work.calls}
    calls = [one for one in (failed.work.calls if failed.work else ()) if one.operator not in cleared]
    return sorted({one.operator for one in [one for one in calls if one.kind in _LAYERS] or calls})
