"""A sweep up a ladder of sizes: what is known of each rung, when to stop, and each rung's record."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import PurePath
from statistics import geometric_mean, median
from typing import Any

from torchvet.analysis.speedup import ROUNDS, Speedup, never_catches_up
from torchvet.bench.plan import Ladder
from torchvet.results.paths import anonymous
from torchvet.results.records import BackendRecord, BenchRecord
from torchvet.results.text import printable
from torchvet.results.vocabulary import Stop
from torchvet.worker.link import Message

# Steps that each side takes on a rung, in one process.
_STEPS = ROUNDS + 4
_FIRST_SAMPLE = (
    "cpu_threads",
    "cpu_dtype",
    "device_dtype",
    "unit",
    "work",
    "batch_size",
    "length",
    "first_token_seconds",
)


@dataclass
class Rung:
    ladder: Ladder
    size: int | None
    # One from each process that timed it.
    samples: list[Message] = field(default_factory=list)
    failure: Message | None = None
    # What the first process spent on it.
    seconds: float = 0.0

    def times(self, side: str) -> list[float]:
        return [seconds for sample in self.samples for seconds in sample[f"{side}_times"]]

    def step(self, side: str) -> float:
        return median(self.times(side))

    @property
    def speedup(self) -> Speedup:
        return Speedup.of(self.times("cpu"), self.times("device"))

    @property
    def seconds_to_compile(self) -> float:
        return 0.0 if self.failure else float(self.samples[0]["warm_up"])

    @property
    def seconds_to_repeat(self) -> float:
        return 0.0 if self.failure else self.seconds - float(self.samples[0]["checking_seconds"])


@dataclass
class Sweep:
    ladder: Ladder
    rungs: list[Rung] = field(default_factory=list)
    stopped: Stop | None = None

    def next_rung(self) -> Rung:
        self.rungs.append(Rung(self.ladder, self.ladder.sizes[len(self.rungs)]))
        return self.rungs[-1]

    def seconds_for_next(self) -> float:
        """In one process. A step's time is taken to grow twice as fast as it just did, but no faster than its work."""
        if not self.rungs:
            return 0.0
        last = self.rungs[-1]
        most = ((self.ladder.sizes[len(self.rungs)] or 1) / (last.size or 1)) ** (1 if self.ladder.is_real else 3)
        added = 0.0
        for side in ("cpu", "device"):
            growth = 2 * last.step(side) / self.rungs[-2].step(side) if len(self.rungs) > 1 else most
            added += _STEPS * last.step(side) * (min(most, max(2.0, growth)) - 1)
        return last.seconds_to_repeat + added

    def judge(self, *, stops_when_decisive: bool) -> None:
        """Note why the rung just measured is the last, if it is."""
        if failure := self.rungs[-1].failure:
            self.stopped = "memory" if failure["failure"] == "memory" else "failure"
        elif stops_when_decisive and not self.ladder.is_primitive and (reason := self._decisive()):
            self.stopped = reason
        elif len(self.rungs) == len(self.ladder.sizes):
            self.stopped = "top"

    def _decisive(self) -> Stop | None:
        pair = self.rungs[-2:]
        verdicts = [rung.speedup.verdict for rung in pair]
        if verdicts == ["faster"] * 2:
            return "faster"
        steps = ([rung.step(side) for rung in pair] for side in ("cpu", "device"))
        return "never" if verdicts == ["slower"] * 2 and never_catches_up(*steps) else None


def record_of(backend: BackendRecord, rung: Rung, sweep: Sweep, first_sweep: Sweep) -> BenchRecord:
    known = rung.samples[0] if rung.samples else rung.failure or {}
    fields: dict[str, Any] = {name: known[name] for name in _FIRST_SAMPLE if name in known}
    if failure := rung.failure:
        fields |= {
            "verdict": "wrong" if failure["failure"] == "wrong" else "failed",
            "failure": failure["failure"],
            "reproduced": failure.get("reproduced"),
            "wrong_operators": failure.get("wrong_operators", []),
            "message": printable(anonymous(failure["message"])),
        }
    else:
        fields |= _figures(rung, sweep, first_sweep)
    return BenchRecord(
        backend=backend.backend,
        device=backend.device,
        workload=workload_label(rung.ladder.workload),
        size=rung.size or 1,
        mode=rung.ladder.mode,
        precision=rung.ladder.precision,
        stopped=sweep.stopped if rung is sweep.rungs[-1] else None,
        **fields,
    )


def seconds_for_a_first_rung(cpu_step: float, device_step: float, cold_start: float) -> float:
    """In one process."""
    return _STEPS * (cpu_step + device_step) + cold_start


def workload_label(name: str) -> str:
    return printable(anonymous(name if ":" in name[2:] else PurePath(name).stem))


def _figures(rung: Rung, sweep: Sweep, first_sweep: Sweep) -> dict[str, Any]:
    speedup = rung.speedup
    cpu_step, device_step = (geometric_mean(rung.times(side)) for side in ("cpu", "device"))
    # Rungs share a process. Alone, this one would also pay what the first ones paid to set libraries up.
    paid_by = {id(one): one for one in (first_sweep.rungs[0], sweep.rungs[0], rung) if one.samples}
    cold_start = median(sample["load_seconds"] for sample in rung.samples)
    # The worst, since later processes may find kernels cached on disk.
    cold_start += sum(max(sample["warm_up"] for sample in one.samples) for one in paid_by.values())
    peaks = [sample["peak_memory"] for sample in rung.samples if sample.get("peak_memory") is not None]
    # Some backends announce each operator only once in a process, so on a lower rung.
    up_to_here = sweep.rungs[: next(place for place, one in enumerate(sweep.rungs) if one is rung) + 1]
    fallbacks = {name for one in up_to_here for sample in one.samples for name in sample.get("fallbacks") or ()}
    return {
        "verdict": speedup.verdict,
        "speedup": speedup.estimate,
        "speedup_low": speedup.low,
        "speedup_high": speedup.high,
        "cpu_times": rung.times("cpu"),
        "device_times": rung.times("device"),
        "rate": rung.samples[0].get("amount", 1) / device_step,
        "cold_start": cold_start,
        "payback_steps": math.ceil(cold_start / (cpu_step - device_step)) if speedup.verdict == "faster" else None,
        "peak_memory": max(peaks, default=None),
        "fallbacks": None if rung.samples[0].get("fallbacks") is None else sorted(map(printable, fallbacks)),
    }
