"""From a rung's samples to its record."""

from __future__ import annotations

import math
from pathlib import PurePath
from statistics import geometric_mean, median
from typing import Any

from torchvet.bench.climbing import Climb, Rung
from torchvet.results.records import BackendRecord, BenchRecord
from torchvet.results.text import anonymous, printable

_FIRST_SAMPLE = ("cpu_threads", "cpu_dtype", "device_dtype", "unit", "work")


def record_of(backend: BackendRecord, rung: Rung, climb: Climb, first_climb: Climb) -> BenchRecord:
    known = rung.samples[0] if rung.samples else rung.failure or {}
    fields: dict[str, Any] = {name: known[name] for name in _FIRST_SAMPLE if name in known}
    if failure := rung.failure:
        fields |= {
            "verdict": "wrong" if failure["failure"] == "wrong" else "failed",
            "failure": failure["failure"],
            "reproduced": failure.get("reproduced"),
            "message": printable(anonymous(failure["message"])),
        }
    else:
        fields |= _figures(rung, climb, first_climb)
    return BenchRecord(
        backend=backend.backend,
        device=backend.device,
        workload=workload_label(rung.ladder.workload),
        size=rung.size or 1,
        mode=rung.ladder.mode,
        precision=rung.ladder.precision,
        stopped=climb.stopped if rung is climb.rungs[-1] else None,
        **fields,
    )


def workload_label(name: str) -> str:
    return printable(anonymous(name if ":" in name[2:] else PurePath(name).stem))


def _figures(rung: Rung, climb: Climb, first_climb: Climb) -> dict[str, Any]:
    speedup = rung.speedup
    cpu_step, device_step = (geometric_mean(rung.times(side)) for side in ("cpu", "device"))
    # Rungs share a process. Alone, this one would also pay what the first ones paid to set libraries up.
    paid_by = {id(one): one for one in (first_climb.rungs[0], climb.rungs[0], rung) if one.samples}
    cold_start = median(sample["load_seconds"] for sample in rung.samples)
    # The worst, since later processes may find kernels cached on disk.
    cold_start += sum(max(sample["warm_up"] for sample in one.samples) for one in paid_by.values())
    peaks = [sample["peak_memory"] for sample in rung.samples if sample.get("peak_memory") is not None]
    # Some backends announce each operator only once in a process, so on a lower rung.
    up_to_here = climb.rungs[: next(place for place, one in enumerate(climb.rungs) if one is rung) + 1]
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
