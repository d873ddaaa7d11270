"""Timing two sides in turn."""

from __future__ import annotations

import time
from typing import Protocol

from torchvet.bench.statistics import ROUNDS
from torchvet.bench.steps import Place

_ROUND_SECONDS = 0.04
_MOST_WARM_UPS = 4
_STEADY = 0.7


class Side(Protocol):
    place: Place

    def run(self) -> int:
        """Do some steps, wait for them, and return how many they were."""

    def finish(self) -> None:
        """Read a result back."""


class Stopwatch:
    def __init__(self, side: Side) -> None:
        self.side = side
        # The first pass builds the optimizer's state, so a device that compiles graphs does so again in the second.
        self._least = 2 if side.place.device.type == "cpu" else 3
        # Seconds a step, one figure for each round.
        self.times: list[float] = []
        self.warm_up_seconds = 0.0
        self.warm_up_steps = 0
        self.last_step = 0.0

    def warm_up(self) -> None:
        """Until a pass is no longer much quicker than the one before."""
        for done in range(_MOST_WARM_UPS):
            before = self.last_step
            seconds, steps = self._time(0.0)
            self.warm_up_seconds += seconds
            self.warm_up_steps += steps
            self.last_step = seconds / steps
            if done >= self._least - 1 and self.last_step > _STEADY * before:
                break

    def time_round(self) -> None:
        seconds, steps = self._time(_ROUND_SECONDS)
        self.times.append(seconds / steps)

    def _time(self, at_least: float) -> tuple[float, int]:
        with self.side.place.modes():
            began = time.perf_counter()
            steps = self.side.run()
            while time.perf_counter() - began < at_least:
                steps += self.side.run()
            self.side.finish()
            return time.perf_counter() - began, steps


def take_turns(device: Stopwatch, cpu: Stopwatch) -> None:
    for number in range(ROUNDS):
        for watch in (cpu, device) if number % 2 else (device, cpu):
            watch.time_round()
