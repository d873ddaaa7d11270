"""Readings of each place where a job's memory can grow."""

from __future__ import annotations

import gc
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
from torch import Tensor

from torchvet.contract.backend import Backend
from torchvet.probes import leaks
from torchvet.probes.leaks import KB
from torchvet.probes.trend import Gauge

# Each gauge, after its role: "device", "main" and "workers" are places, and the others only tell causes apart.
Gauges = list[tuple[str, Gauge]]

_LEAST = {"device": KB, "main": 16 * KB, "workers": 64 * KB}
# The heap of a large process creeps in proportion.
_CREEP = 1e-4


def loading_gauges(other_workers: set[int]) -> Gauges:
    def of_workers(measure: Callable[[psutil.Process], int]) -> Gauge:
        read = partial(_workers_memory, measure, other_workers)
        return Gauge("the loader's workers", "bytes", read, _LEAST["workers"], leaks.BUDGET)

    return [("main", _main()), ("workers", of_workers(_unshared)), ("allocated by workers", of_workers(_resident))]


def computing_gauges(backend: Backend) -> Gauges:
    on_device = [] if backend.device(backend.index).type == "cpu" else leaks.device_gauges(backend)
    return [
        ("main", _main()),
        *(("device", replace(gauge, threshold=max(gauge.threshold, _LEAST["device"]))) for gauge in on_device),
        ("tensors", Gauge("live tensors", "tensors", _live_tensors, 0.5, float("inf"))),
    ]


def _main() -> Gauge:
    return Gauge("the main process", "bytes", _main_memory, max(_LEAST["main"], _CREEP * _main_memory()), leaks.BUDGET)


def _live_tensors() -> int:
    return sum(issubclass(type(one), Tensor) for one in gc.get_objects())


def _main_memory() -> int:
    leaks.release_freed_heap()
    return _resident(psutil.Process())


def _workers_memory(measure: Callable[[psutil.Process], int], others: set[int]) -> int:
    total = 0
    for worker in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += 0 if worker.pid in others else measure(worker)
    return total


def _resident(process: psutil.Process) -> int:
    """Without pages of files: a memory-mapped dataset is the remedy, and no leak."""
    return _from_proc(process, "status", "RssAnon|RssShmem|VmSwap") or leaks.memory_of(process)


def _unshared(process: psutil.Process) -> int:
    """Unlike the resident size, it grows when a forked worker copies a page that it shared."""
    return _from_proc(process, "smaps_rollup", "Pss_Anon|SwapPss") or leaks.memory_of(process)


def _from_proc(process: psutil.Process, file: str, fields: str) -> int:
    """0 where the system has no such file."""
    with suppress(OSError):
        text = Path(f"/proc/{process.pid}/{file}").read_text()
        return KB * sum(map(int, re.findall(rf"^(?:{fields}):\s+(\d+)", text, re.MULTILINE)))
    return 0
