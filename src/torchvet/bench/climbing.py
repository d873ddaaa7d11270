"""Going up a ladder: what is known of each rung, what the next will cost, and when to stop."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import median

from torchvet.bench.plan import Ladder
from torchvet.bench.statistics import ROUNDS, Speedup, never_catches_up
from torchvet.results.vocabulary import Stop
from torchvet.supervisor.link import Message

# Steps that each side takes on a rung, in one process.
_STEPS = ROUNDS + 4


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
    def seconds_to_repeat(self) -> float:
        return 0.0 if self.failure else self.seconds - float(self.samples[0]["checking_seconds"])


@dataclass
class Climb:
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
        most = ((self.ladder.sizes[len(self.rungs)] or 1) / (last.size or 1)) ** 3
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
