"""Running one phase of a job step by step, and watching its memory and its pace."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable

from torchvet.doctor.inside.gauges import Gauges
from torchvet.doctor.inside.holders import Census
from torchvet.probes.trend import STRETCHES
from torchvet.supervisor.link import Message

_READINGS = 3 * STRETCHES


def watch_growth(step: Callable[[], object], gauges: Gauges, census: Callable[[], Census], steps: int) -> Message:
    """What still grows after `steps`, for no cause in sight, gets twice as many again: it may be a cache filling."""
    durations: list[float] = []

    def run(count: int) -> None:
        for _ in range(count):
            began = time.perf_counter()
            step()
            durations.append(time.perf_counter() - began)

    gc.freeze()  # makes collecting cheap
    for length in (steps, 2 * steps):
        run(1)
        before, first = census(), len(durations)
        for _, gauge in gauges:
            gauge.readings.clear()
        for _ in range(_READINGS):
            run(-(-length // _READINGS))
            gc.collect()
            for _, gauge in gauges:
                gauge.readings.append((len(durations), gauge.read()))
            if is_harmful := any(gauge.is_over_budget and gauge.rises_steadily for _, gauge in gauges):
                break
        holders = census().grown_since(before, len(durations) - first)
        held = sum(holder["bytes"] for holder in holders)
        rates = [gauge.lasting_rate for role, gauge in gauges if role in ("main", "device") and gauge.rises_steadily]
        if is_harmful or all(held >= rate / 4 for rate in rates):
            break
    slowest = max(durations)
    return {
        "gauges": [
            {
                "role": role,
                "name": one.name,
                "rate": one.lasting_rate,
                "leaks": one.rises_steadily,
                "points": one.readings,
            }
            for role, one in gauges
        ],
        "holders": holders,
        "usual_seconds": statistics.median(durations),
        "slowest": [durations.index(slowest) + 1, slowest],
    }
