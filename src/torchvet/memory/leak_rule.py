"""The one rule that tells a leak, which goes on, from a cache, which levels off.

A run ends as soon as every gauge has been level for a window of steps, so a sound backend is done quickly and
warm-up takes as long as it needs. A leak that comes in lumps shows if they are at most a window apart.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from torchvet.worker.link import tick

_READINGS_IN_A_WINDOW = 10
# In steps. A fast leak must be seen before it does harm.
_WIDEST_SPACING = 20
# A run is cut into this many stretches, of which the first is warm-up.
STRETCHES = 6
# Variables explain a leak if they grow by this share of its rate.
EXPLAINING_SHARE = 0.25


@dataclass
class Gauge:
    name: str
    unit: str
    read: Callable[[], int]
    # Lasting growth above this, for each step, is a leak.
    threshold: float
    # Lasting growth above this in all ends the run early, once there are enough readings to call it a leak.
    budget: float
    # Pairs of the steps done and the value, evenly spaced.
    readings: list[tuple[int, int]] = field(default_factory=list)

    def is_level(self, window: int) -> bool:
        """Judged within the last window, by the largest climb and by the usual rate. One fall can hide neither."""
        recent = self._last(window)
        values = [value for _, value in recent]
        climb = max(value - lowest for value, lowest in zip(values, accumulate(values, min), strict=True))
        if recent[-1][0] - recent[0][0] < window or climb > self.threshold * window:
            return False
        # A fall in the middle cuts a slow leak into two climbs, each of them small enough.
        rates = [(later - earlier) / (end - start) for (start, earlier), (end, later) in pairwise(recent)]
        return statistics.median(rates) <= self.threshold

    @property
    def lasting_rate(self) -> float:
        """Growth for each step. The median drops one jump or fall."""
        return statistics.median(self._rates())

    def _rates(self) -> list[float]:
        """Growth for each step, from one stretch to the next. Floors drop spikes."""
        length = len(self.readings) // STRETCHES
        if not length:
            return [0.0]
        values = [value for _, value in self.readings]
        floors = [min(values[end - length : end]) for end in range(2 * length + 1, len(values) + 1)]
        steps = self.readings[length][0] - self.readings[0][0]
        return [(later - earlier) / steps for earlier, later in zip(floors, floors[length:], strict=False)]

    @property
    def is_over_budget(self) -> bool:
        """By growth that lasts: a pool that is taken in one jump does not count."""
        (first_step, first), (last_step, last) = self.readings[0], self.readings[-1]
        return last - first > self.budget and self.lasting_rate * (last_step - first_step) > self.budget / 2

    def leaks(self, window: int) -> bool:
        return not self.is_level(window) and self.lasting_rate > self.threshold

    def per_step(self, window: int) -> float:
        """The figure to report: a leak's rate, or else the drift over the last window."""
        if self.leaks(window):
            return self.lasting_rate
        (first_step, first), *_, (last_step, last) = self._last(window)
        return (last - first) / (last_step - first_step)

    def _last(self, window: int) -> list[tuple[int, int]]:
        early = sum(step <= self.readings[-1][0] - window for step, _ in self.readings)
        return self.readings[max(0, early - 1) :]


def follow(
    step: Callable[[int], object],
    gauges: Sequence[Gauge],
    window: int,
    limit: int,
    settle: Callable[[], object] = lambda: None,
    *,
    ends_when_level: bool = True,
) -> None:
    """Call `step(0)`, `step(1)` ... and fill in the gauges' readings, each taken after `settle()`.

    A cache is told from a leak if it is full a window before `limit`.
    """
    spacing = min(max(1, window // _READINGS_IN_A_WINDOW), _WIDEST_SPACING)
    for done in range(1, limit + 1):
        step(done - 1)
        tick()
        if done % spacing:
            continue
        settle()
        for gauge in gauges:
            gauge.readings.append((done, gauge.read()))
        if ends_when_level and all(gauge.is_level(window) for gauge in gauges):
            return
        if any(gauge.is_over_budget and gauge.leaks(window) for gauge in gauges):
            return
