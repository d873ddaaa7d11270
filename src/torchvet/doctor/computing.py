"""Findings about operators: wrong ones, those that the device lacks, and tensors that they cannot reach."""

from __future__ import annotations

from collections.abc import Iterator

from torchvet.doctor.findings import Finding
from torchvet.results.text import with_prefix
from torchvet.supervisor.link import Message

_REPORT_IT = "Compute it on the CPU or in another way, and report it to the backend's makers"


def divergence(comparison: Message, script: str) -> Finding:
    call = comparison["first"]
    others = [name for name in comparison["wrong"] if name != call["operator"]]
    evidence = [call["detail"], *_lines(call)]
    evidence += [f"Wrong later in the step: {', '.join(others)}."] * bool(others)
    evidence += ["No script shows it: called alone it is right, or its inputs are too large to write down."] * (
        not script
    )
    return Finding(
        "divergence",
        _where(call),
        "backend",
        f"{call['operator']} gives a wrong result in {call['activity']}, from the same inputs as the CPU.",
        evidence,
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
        "A training step differs from the CPU's, although no operator that could be compared is wrong.",
        [f"With dropout off, {objection}."],
        "Do not trust this job's results on this device. `torchvet check --area operators` may name the operator.",
        blocking=True,
    )


def missing(comparison: Message) -> Iterator[Finding]:
    for call in comparison["missing"]:
        yield Finding(
            "fallback",
            _where(call),
            "backend",
            f"The device lacks {call['operator']}, which {call['activity']} needs.",
            [call["detail"], *_lines(call)],
            f"{_REPORT_IT}. Some backends have a switch that lets such operators fall back to the CPU.",
            blocking=True,
            measured=_located(call),
        )


def misplaced(comparison: Message) -> Iterator[Finding]:
    for name, call in comparison["misplaced"].items():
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
        share = min(1.0, sum(seconds for _, (_, seconds) in costs) / answer["seconds"])
        yield Finding(
            "fallback",
            ", ".join(name for name, _ in costs[:3]) + ", ..." * (len(costs) > 3),
            "backend",
            f"{len(costs)} of the job's operators run on the CPU, and take {share:.0%} of a step's time.",
            [
                f"{name}: {calls} calls, {with_prefix(seconds, 's')}" if calls else f"{name}: its cost is unknown"
                for name, (calls, seconds) in costs
            ],
            "Each call copies its tensors to the host and back. Replace the dearest, or use the CPU if it is faster.",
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
