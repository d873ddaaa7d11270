"""Findings about a job that stops: for good, or for a long while."""

from __future__ import annotations

import re

from torchvet.doctor.findings import Finding, curve
from torchvet.doctor.patient import Mishap
from torchvet.hosting.host import explain
from torchvet.results.vocabulary import Cause, FindingKind
from torchvet.supervisor.limits import format_size

_MOST_SHOWN = 6
_TWIN = {
    "job": "It happens without the device too.",
    "backend": "The CPU twin gets through this phase.",
    "unknown": "The CPU twin stops earlier.",
}
_ON_THE_BACKEND = "Report it to the backend's makers with these stacks, and avoid the operator or use the CPU."
_IN_THE_LOADER = (
    "Find the line in the workers' stacks. `num_workers=0` shows whether locks or forked state are to blame."
)
_SLOW = {
    "import": "Move work out of the file's top level and the function. `python -X importtime` shows slow imports.",
    "batch": "Each worker gets a copy of the dataset: make it light, use fewer workers, and set `persistent_workers`.",
    "step": "Look for work that is done once, such as compiling kernels, and for a cache that keeps it between runs.",
}


def stop(mishap: Mishap, cause: Cause) -> Finding:
    activity, operator = mishap.whereabouts
    is_loading = activity.startswith("waiting for") and "_data" in activity
    remedy = _ON_THE_BACKEND if cause == "backend" else _IN_THE_LOADER if is_loading else "Find the line in the stacks."
    kind: FindingKind = "crash"
    if death := mishap.death:
        kind = "freeze" if death.outcome == "timeout" else "crash"
        what, _, stacks = explain(death).partition("\n\n")
        remedy += " If it is only slow, raise --timeout." * (kind == "freeze")
    else:
        what, stacks = f"it raises {mishap.error['summary']}", mishap.error["traceback"].strip()
        if re.search(r"same device|two devices|Input type .* weight type", what):
            kind, cause, remedy = "placement", "job", "Move the tensor that this line uses to the model's device."
        elif mishap.error["cause"] == "refusal":
            kind = "fallback"
    if (death and death.over_memory_cap) or mishap.error.get("cause") == "memory":
        remedy = "If the curve climbs, something is kept at each step. If it jumps, lower the batch size or prefetch."
    evidence = [_TWIN[cause]] * (kind != "placement")
    evidence += [f"The last operator launched was {operator}."] * bool(operator)
    points = [point for point in mishap.memory if point[1]]
    shown = points[:: -max(1, len(points) // _MOST_SHOWN)][::-1]
    evidence += ["Memory: " + ", ".join(f"{format_size(size)} at {at:.1f} s" for at, size in shown) + "."] * bool(shown)
    return Finding(
        kind,
        mishap.phase,
        cause,
        f"The job {'freezes' if kind == 'freeze' else 'stops'}{f' in {activity}' * bool(activity)}: {what}.",
        [*evidence, stacks],
        remedy,
        blocking=True,
        measured={"phase": mishap.phase, "operator": operator, "curve": curve("all processes", "second", points)},
    )


def slow_start(part: str, seconds: dict[str, float], on_the_cpu: float | None, limit: float) -> Finding:
    cause: Cause = "unknown" if on_the_cpu is None else "backend" if seconds[part] - on_the_cpu > limit / 2 else "job"
    return Finding(
        "freeze",
        part,
        cause,
        f"The start is slow: the {part} takes {seconds[part]:.1f} s.",
        [", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()).capitalize() + "."]
        + ([] if on_the_cpu is None else [f"On the CPU the {part} takes {on_the_cpu:.1f} s."]),
        _SLOW[part.split()[-1]],
        measured={"phase": part, "seconds": round(seconds[part], 2)},
    )


def stall(phase: str, step: int, seconds: float, usual: float, cause: Cause) -> Finding:
    return Finding(
        "freeze",
        phase,
        cause,
        f"Step {step} stalls for {seconds:.1f} s, and then the job goes on.",
        [f"A step usually takes {usual:.2g} s.", _TWIN[cause]],
        f"For the stacks, run the doctor again with --timeout {max(1, round(seconds / 2))}.",
        measured={"phase": phase, "seconds": round(seconds, 2)},
    )
