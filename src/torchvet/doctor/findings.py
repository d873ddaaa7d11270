"""The doctor's findings about operators, and about a job that stops or stalls."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torchvet.doctor.job_process import PhaseFailed
from torchvet.results.units import format_size, with_prefix
from torchvet.results.vocabulary import Cause, FindingKind
from torchvet.worker.link import Message
from torchvet.worker.worker import explain

_LACKS = ("missing", "raises")
_MOST_POINTS = 30
_REPORT_IT = "Compute it on the CPU or in another way, and report it to the backend's makers"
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
    "step": "The job waits there, and computes nothing. A shorter --startup-timeout shows the stacks.",
}


@dataclass
class Finding:
    kind: FindingKind
    where: str
    cause: Cause
    message: str
    evidence: list[str]
    remedy: str
    # Whether the job cannot be run or trusted like this.
    blocking: bool = False
    reproducer: str = ""
    measured: dict[str, Any] = field(default_factory=dict)

    @property
    def subject(self) -> tuple[str, str]:
        is_of_an_operator = self.kind != "placement" and "during" in self.measured
        return self.kind, self.measured["operator"] if is_of_an_operator else self.where


def curve(name: str, along: str, points: Sequence[Any]) -> dict[str, Any]:
    """Few enough points for a record. It ends on the last."""
    return {"name": name, "along": along, "points": list(points[:: -math.ceil(len(points) / _MOST_POINTS) or -1][::-1])}


def of_operators(comparison: Message, scripts: Mapping[str, str]) -> Iterator[Finding]:
    yield from _misplaced(comparison["misplaced"])
    yield from (_lacking(call, is_refused=kind == "missing") for kind in _LACKS for call in comparison[kind].values())
    yield from (_divergence(call, scripts.get(operator, "")) for operator, call in comparison["wrong"].items())


def _divergence(call: Message, script: str) -> Finding:
    no_script = "There is no reproducer: called alone the operator is right, or its inputs are too large to write down."
    return Finding(
        "divergence",
        _where(call),
        "backend",
        f"{call['operator']} gives a wrong result in {call['activity']}, from the same inputs as the CPU.",
        [call["detail"], *_lines(call), *[no_script] * (not script)],
        f"Do not trust this job's results on this device. {_REPORT_IT}{' with the reproducer' * bool(script)}.",
        blocking=True,
        reproducer=script,
        measured=_located(call),
    )


def divergence_of_the_step(objection: str) -> Finding:
    return Finding(
        "divergence",
        "a whole training step",
        "backend",
        "A whole step differs from the CPU's, although no operator that could be compared is wrong.",
        [f"With dropout off, {objection}."],
        "Do not trust this job's results on this device. `torchvet check --area operators` may name the operator.",
        blocking=True,
    )


def non_finite_loss(step: int, precision: str, has_twin: bool) -> Finding:
    cause: Cause = "backend" if has_twin and precision == "float32" else "unknown"
    evidence = ["On the CPU, in float32, it stays finite." if has_twin else "On the CPU the job stops earlier."]
    evidence += ["Float16 may be too narrow for it."] * (precision != "float32")
    remedy = "Do not trust this job's results on this device. `torch.autograd.detect_anomaly` may name the operator."
    return Finding("divergence", "training", cause, f"The loss is not finite at step {step}.", evidence, remedy, True)


def _lacking(call: Message, *, is_refused: bool) -> Finding:
    what = f"The device lacks {call['operator']}" if is_refused else f"The device raises an error in {call['operator']}"
    return Finding(
        "fallback" if is_refused else "crash",
        _where(call),
        "backend",
        f"{what}, which {call['activity']} needs.",
        [call["detail"], *_lines(call)],
        f"{_REPORT_IT}.",
        blocking=True,
        measured=_located(call),
    )


def _misplaced(calls: Message) -> Iterator[Finding]:
    for name, call in calls.items():
        if name.startswith("batch"):
            remedy = "Give the batch's class a `.to(device)`, or register it with `@torchvet.to_device.register`."
        elif name.startswith("model"):
            remedy = "`.to()` moves only what is registered: use `register_buffer`, `nn.Parameter` or `nn.ModuleList`."
        else:
            remedy = "Make it on the device of the tensors that it meets, as with `device=x.device`, or move it there."
        yield Finding(
            "placement",
            name,
            "job",
            f"{name} is on the CPU, and meets a tensor of the device in {call['operator']}.",
            [f"In {call['activity']}{_inside(call)}.", *_lines(call)],
            remedy,
            blocking=True,
            measured=_located(call),
        )


def fallbacks(answer: Message) -> Iterator[Finding]:
    if costs := sorted(answer["costs"].items(), key=lambda item: -item[1][1]):
        share = min(1.0, sum(seconds for _, (_, seconds) in costs) / (answer["seconds"] or 1))
        yield Finding(
            "fallback",
            ", ".join(name for name, _ in costs[:3]) + ", ..." * (len(costs) > 3),
            "backend",
            f"{len(costs)} of the job's operators run on the CPU, and take {share:.0%} of a step's time.",
            [
                f"{name}: {calls} calls, {with_prefix(seconds, 's')}" if calls else f"{name}: its cost is unknown"
                for name, (calls, seconds) in costs
            ],
            "Each call copies its tensors to the host and back. Replace the slowest operator, or use the CPU.",
            measured={"share": round(share, 3), "operators": {name: seconds for name, (_, seconds) in costs}},
        )


def _where(call: Message) -> str:
    return f"{call['operator']}{_inside(call)}"


def _inside(call: Message) -> str:
    return f" in {call['site'][0]}" if call["site"][0] else ""


def _lines(call: Message) -> list[str]:
    return [f"At {line}" for line in call["site"][1]]


def _located(call: Message) -> Message:
    return {"operator": call["operator"], "module": call["site"][0], "during": call["activity"]}


def stop(failure: PhaseFailed, cause: Cause) -> Finding:
    activity, operator = failure.whereabouts
    is_loading = activity.startswith("waiting for") and "data" in activity.lower()
    remedy = _ON_THE_BACKEND if cause == "backend" else _IN_THE_LOADER if is_loading else "Find the line in the stacks."
    kind: FindingKind = "crash"
    if death := failure.death:
        kind = "freeze" if death.outcome == "timeout" else "crash"
        what, _, stacks = explain(death).partition("\n\n")
        remedy += " If it is only slow, raise --timeout." * (kind == "freeze")
    else:
        what, stacks = f"it raises {failure.error['summary']}", failure.error["traceback"].strip()
        if re.search(r"same device|two devices|Input type .* weight type", what):
            kind, cause, remedy = "placement", "job", "Move the tensor that this line uses to the model's device."
        elif failure.error["cause"] == "refusal":
            kind = "fallback"
    if (death and death.over_memory_cap) or failure.error.get("cause") == "memory":
        remedy = "If the curve climbs, something is kept at each step. If it jumps, lower the batch size or prefetch."
    evidence = [_TWIN[cause]] * (kind != "placement")
    evidence += [f"The last operator launched was {operator}."] * bool(operator)
    points = [point for point in failure.memory if point[1]]
    shown = points[:: -max(1, len(points) // _MOST_SHOWN)][::-1]
    evidence += ["Memory: " + ", ".join(f"{format_size(size)} at {at:.1f} s" for at, size in shown) + "."] * bool(shown)
    return Finding(
        kind,
        failure.phase,
        cause,
        f"The job {'freezes' if kind == 'freeze' else 'stops'}{f' in {activity}' * bool(activity)}: {what}.",
        [*evidence, stacks],
        remedy,
        blocking=True,
        measured={"phase": failure.phase, "operator": operator, "curve": curve("all processes", "second", points)},
    )


def lost_device(reason: str) -> Finding:
    remedy = "Check the driver's log, and restart the machine if the device is gone."
    return Finding(
        "crash", "a restart", "backend", "The device could not be used again.", [reason], remedy, blocking=True
    )


def slow_start(part: str, seconds: dict[str, float], on_the_cpu: float | None, cause: Cause) -> Finding:
    return Finding(
        "freeze",
        part,
        cause,
        f"The start is slow: the {part} takes {seconds[part]:.1f} s.",
        [", ".join(f"{name} {value:.1f} s" for name, value in seconds.items()).capitalize() + "."]
        + (
            []
            if on_the_cpu is None
            else [f"On the CPU it {'waits' if 'step' in part else 'takes'} {on_the_cpu:.1f} s."]
        ),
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
