"""Telling a leak, which goes on, from a cache, which levels off."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from torchvet.supervisor.link import tick

# While a gauge still rises the run is doubled, this many times at most.
_DOUBLINGS = 3


@dataclass
class Gauge:
    name: str
    unit: str
    read: Callable[[], int]
    # Lasting growth above this, for each step, is a leak.
    threshold: float
    # Growth above this ends the run at once, before it harms the machine.
    budget: float
    readings: list[tuple[int, int]] = field(default_factory=list)

    def rate(self, start: int, end: int) -> float:
        """Growth for each step between two readings, given by their positions."""
        (first_step, first), (last_step, last) = self.readings[start], self.readings[end]
        return (last - first) / (last_step - first_step)

    @property
    def per_step(self) -> float:
        """Over the last half of the run."""
        return self.rate(max(-3, -len(self.readings)), -1)

    @property
    def is_rising(self) -> bool:
        return self.per_step > self.threshold

    @property
    def is_over_budget(self) -> bool:
        return self.readings[-1][1] - self.readings[0][1] > self.budget

    @property
    def leaks(self) -> bool:
        """A single jump, as when a pool grows, is no leak: the gauge must have risen in two stretches."""
        stretches = [self.rate(index - 1, index) for index in range(1, len(self.readings))][-4:]
        return self.is_rising and sum(rate > self.threshold for rate in stretches) >= 2


def follow(step: Callable[[int], object], gauges: Sequence[Gauge], steps: int, settle: Callable[[], object]) -> None:
    """Call `step(0)`, `step(1)` ... and fill in the gauges' readings, each taken after `settle()`.

    The first half of the run is warm-up. The gauges are read at its half, three quarters and end.
    """
    done = 0

    def read_at(target: int) -> None:
        nonlocal done
        while done < target:
            step(done)
            done += 1
            tick()
        settle()
        for gauge in gauges:
            gauge.readings.append((done, gauge.read()))

    read_at(steps // 2)
    for length in (steps << doubling for doubling in range(_DOUBLINGS + 1)):
        read_at(length * 3 // 4)
        read_at(length)
        if not any(gauge.is_rising for gauge in gauges):
            return
        if any(gauge.is_over_budget and gauge.leaks for gauge in gauges):
            return
