"""A worker's memory and CPU time, read from outside, since a frozen or dying worker reports nothing."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple

from torchvet.worker.supervisor import Child

_SAMPLING = 0.1
# CPU time comes in ticks of 10 to 16 ms, so it is judged over this many samples.
_SAMPLES_IN_A_SPELL = 5
# A process that gets less of a core is waiting. Threads that poll take less, and a loaded machine gives more.
_LEAST_SHARE = 0.04


class Sample(NamedTuple):
    at: float
    memory: int
    cpu_seconds: float


class Timeline:
    def __init__(self) -> None:
        self._samples: list[Sample] = []
        self._began = time.monotonic()

    def restart(self) -> None:
        """For a new worker. The earlier samples stay, since the spans of its steps may still be asked for."""
        self._began = time.monotonic()

    @property
    def memory(self) -> list[tuple[float, int]]:
        """Seconds since the worker's start, and bytes."""
        return [(round(one.at - self._began, 2), one.memory) for one in self._samples if one.at >= self._began]

    def waiting(self, span: Sequence[float]) -> float:
        """The seconds of a span in which no process of the worker computed."""
        return sum(seconds for seconds, share in self._spells(span) if share < _LEAST_SHARE)

    def unloaded(self, span: Sequence[float]) -> float:
        """The seconds that a span would have taken on a machine with nothing else to do."""
        return sum(seconds * (1 if share < _LEAST_SHARE else min(1, share)) for seconds, share in self._spells(span))

    def _spells(self, span: Sequence[float]) -> Iterator[tuple[float, float]]:
        """The seconds of each spell in the span, and its share of a core. The sum falls when a process ends."""
        began, end = span
        inside = [one for one in self._samples if began <= one.at <= end]
        marks = [*inside[:-1:_SAMPLES_IN_A_SPELL], *inside[-1:]]
        for earlier, later in pairwise(marks):
            seconds = later.at - earlier.at + (earlier is marks[0]) * (earlier.at - began)
            share = abs(later.cpu_seconds - earlier.cpu_seconds) / (later.at - earlier.at or 1)
            yield seconds + (later is marks[-1]) * (end - later.at), share

    @contextmanager
    def following(self, child: Child) -> Iterator[None]:
        done = threading.Event()

        def sample() -> None:
            while True:
                is_last = done.wait(_SAMPLING)
                self._samples.append(Sample(time.monotonic(), child.memory, child.cpu_seconds))
                if is_last:
                    return

        thread = threading.Thread(target=sample, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
