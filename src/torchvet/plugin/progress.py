"""The line that tells the user of a slow device how far a run has come, and how long the rest may take."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Callable

from torchvet.runner.messages import Check

# Seconds between two lines. A shorter run prints none.
INTERVAL = 30.0
# Checks of these areas start processes, loop, or run whole models, and take about ten times as long as others.
_WEIGHTS = dict.fromkeys(
    ("device", "leaks", "dataloader", "freezes", "distributed", "compile", "models", "frameworks"), 10
)
# After this many checks of an area, their own times count as much as the guess from the other areas.
_TRUSTED_AFTER = 10


def kind_of(check: Check) -> str:
    """Its area. A covering array has as many calls as a model, and is timed with those."""
    return "models" if check.id.startswith(("operators::test_pairs", "operators::test_triples")) else check.area


class Progress:
    """`at_once` is the number of checks that run side by side in that part of the run."""

    def __init__(self, say: Callable[[str], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._say, self._clock = say, clock
        self._began = self._last_end = self._last_line = clock()
        self._done = 0
        # By backend, area and `at_once`.
        self._waiting = Counter[tuple[object, str, int]]()
        # By backend and area: the checks that have run, and the seconds that they kept a worker busy.
        self._timed = Counter[tuple[object, str]]()
        self._seconds = defaultdict[tuple[object, str], float](float)

    def recall(self) -> None:
        """Count a check that an earlier run completed."""
        self._done += 1

    def expect(self, backend: object, area: str, at_once: int) -> None:
        self._waiting[backend, area, at_once] += 1

    def finish(self, backend: object, area: str, at_once: int) -> None:
        """Count a check that has just ended, and print a line if one is due."""
        now = self._clock()
        self._done += 1
        self._waiting[backend, area, at_once] -= 1
        self._timed[backend, area] += 1
        self._seconds[backend, area] += (now - self._last_end) * at_once
        self._last_end = now
        if now - self._last_line >= INTERVAL and (left := self._waiting.total()):
            self._last_line = now
            self._say(
                f"{self._done:,} of {self._done + left:,} checks are done after {_duration(now - self._began)}."
                f" The rest may take about {_duration(self.seconds_left())}."
            )

    def seconds_left(self) -> float:
        return sum(
            count * self._seconds_each(backend, area) / at_once
            for (backend, area, at_once), count in self._waiting.items()
        )

    def _seconds_each(self, backend: object, area: str) -> float:
        # A backend that has not started yet is taken to be as fast as the others.
        known = [key for key in self._timed if key[0] == backend] or list(self._timed)
        work = sum(self._timed[key] * _WEIGHTS.get(key[1], 1) for key in known)
        guess = _WEIGHTS.get(area, 1) * sum(self._seconds[key] for key in known) / work
        return (self._seconds[backend, area] + _TRUSTED_AFTER * guess) / (self._timed[backend, area] + _TRUSTED_AFTER)


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    minutes = round(seconds / 60)
    return f"{minutes} min" if minutes < 90 else f"{minutes // 60} h {minutes % 60} min"
