"""Running one phase of a job step by step, and watching its memory and its pace."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable

from torchvet.doctor.inside.holders import Census
from torchvet.memory.gauges import Gauges
from torchvet.memory.leak_rule import follow
from torchvet.worker.link import Message

_WINDOWS = 3


def watch_growth(step: Callable[[], object], gauges: Gauges, census: Callable[[], Census], steps: int) -> Message:
    """What still grows after `steps`, for no cause in sight, gets twice as many again: it may be a cache filling."""
    durations: list[float] = []

    def timed_step(_: int = 0) -> None:
        began = time.perf_counter()
        step()
        durations.append(time.perf_counter() - began)

    gc.freeze()  # makes collecting cheap
    for length in (steps, 2 * steps):
        timed_step()
        before, first, window = census(), len(durations), length // _WINDOWS
        for _, gauge in gauges:
            gauge.readings.clear()
        # It goes on when all is level, since a stall or a holder may show later.
        follow(timed_step, [gauge for _, gauge in gauges], window, length, gc.collect, ends_when_level=False)
        holders = census().grown_since(before, len(durations) - first)
        held = sum(holder["bytes"] for holder in holders)
        rates = [gauge.lasting_rate for role, gauge in gauges if role in ("main", "device") and gauge.leaks(window)]
        if len(durations) - first < length or all(held >= rate / 4 for rate in rates):
            break
    slowest = max(durations)
    return {
        "gauges": [
            {
                "role": role,
                "name": one.name,
                "rate": one.lasting_rate,
                "leaks": one.leaks(window),
                "points": [(first + done, value) for done, value in one.readings],
            }
            for role, one in gauges
        ],
        "holders": holders,
        "usual_seconds": statistics.median(durations),
        "slowest": [durations.index(slowest) + 1, slowest],
    }
