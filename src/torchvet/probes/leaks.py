"""The gauges of leak checks. Host and device are judged apart: a card's leak need not show on the host."""

from __future__ import annotations

import ctypes
import gc
import math
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

import psutil
import pytest

from torchvet.checks import unsupported
from torchvet.contract.backend import Backend
from torchvet.probes.timing import undisturbed
from torchvet.probes.trend import STRETCHES, Gauge, follow

Side = Literal["host", "device"]

KB, MB = 2**10, 2**20
BUDGET = 512 * MB
_READINGS_SHOWN = 8
_READINGS_RECORDED = 30

on_each_side = pytest.mark.parametrize("side", ["host", "device"])


def assert_no_leak(
    backend: Backend,
    side: Side,
    step: Callable[[int], object],
    measured: dict[str, Any],
    *,
    window: int = 100,
    limit: int = 900,
    batches: int = 1,
    torch_handles: int = 0,
) -> None:
    """Run `step(n)` until all gauges have been level for `window` steps, and fail if one still rises at `limit`.

    The backend is synchronized after each step, while what the step returns is alive. A step that is a whole
    epoch says how many `batches` it has, since the thresholds for memory are for one. `torch_handles` is the
    number of handles that torch itself loses at each step, whatever the backend.
    """
    done = 0
    if side == "host":
        gauges = _host_gauges(batches, window, lambda: done * torch_handles)
    else:
        gauges = device_gauges(backend, batches)
    if not gauges:
        unsupported("the backend has neither a memory counter nor a reading from its driver")

    def completed_step(number: int) -> None:
        nonlocal done
        result, done = step(number), number + 1
        backend.synchronize(*(result if isinstance(result, list) else ()))

    def settle() -> None:
        gc.collect()
        backend.synchronize()

    with undisturbed():
        follow(completed_step, gauges, window, max(limit, STRETCHES * window), settle)
    measured["steps"] = gauges[0].readings[-1][0]
    for gauge in gauges:
        measured[f"{gauge.name}, {gauge.unit} per step"] = round(gauge.per_step(window), 2)
    measured["curves"] = [_curve(gauge, window) for gauge in gauges]
    if leaks := [_account(gauge) for gauge in gauges if gauge.leaks(window)]:
        raise AssertionError("\n".join(leaks))


def steady_reading(read: Callable[[], int], slack: int = MB) -> int | None:
    """The value of a gauge that other programs can move, or None if it does not rest while we are idle."""
    readings = []
    for _ in range(5):
        readings.append(read())
        time.sleep(0.02)
    return readings[-1] if max(readings) - min(readings) <= slack else None


def host_memory() -> int:
    """Bytes of this process and its descendants. Unlike shares of pages, no other program moves them."""
    release_freed_heap()
    return _total(memory_of)


def release_freed_heap() -> None:
    """Or a leak would first fill it, unseen."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # not glibc
            ctypes.CDLL(None).malloc_trim(0)


def memory_of(process: psutil.Process) -> int:
    # Windows trims what is resident as it pleases, but not what is committed. psutil calls that `vms` there.
    # Its `private` is the same figure on Windows, but Wine leaves it uninitialised.
    return int(process.memory_info().vms if sys.platform == "win32" else process.memory_info().rss)


def _account(gauge: Gauge) -> str:
    shown = gauge.readings[:: -max(1, len(gauge.readings) // _READINGS_SHOWN)][::-1]
    readings = ", ".join(f"{value:,} at step {step}" for step, value in shown)
    return f"{gauge.name}: {gauge.lasting_rate:,.2f} {gauge.unit} more with each step, and no end to it\n({readings})"


def _curve(gauge: Gauge, window: int) -> dict[str, Any]:
    """For the report's chart. It ends on the last reading."""
    points = gauge.readings[:: -math.ceil(len(gauge.readings) / _READINGS_RECORDED)][::-1]
    return {"name": gauge.name, "unit": gauge.unit, "leaks": gauge.leaks(window), "points": points}


def _total(count: Callable[[psutil.Process], int]) -> int:
    total, own = 0, psutil.Process()
    for process in [own, *own.children(recursive=True)]:
        with suppress(psutil.Error):
            total += count(process)
    return total


def _host_gauges(batches: int, window: int, excused_handles: Callable[[], int]) -> Sequence[Gauge]:
    handles = getattr(psutil.Process, "num_handles" if sys.platform == "win32" else "num_fds")
    drift = 2.5 / window  # the system's own pools come and go by one or two
    # macOS allows a process 256 open files.
    open_handles = Gauge("open handles", "handles", lambda: _total(handles) - excused_handles(), drift, budget=150)
    return [
        Gauge("host memory", "bytes", host_memory, threshold=16 * KB * batches, budget=BUDGET),
        *([open_handles] if _total(handles) else []),  # Wine counts none, and that must not look like a level gauge
        Gauge("threads", "threads", lambda: _total(psutil.Process.num_threads), threshold=drift, budget=300),
    ]


def device_gauges(backend: Backend, batches: int = 1) -> Sequence[Gauge]:
    """The allocator's counter, and every reading from outside it, which sees what the counter forgets."""
    device = backend.device(backend.index)
    stats, driver = backend.memory_stats(), backend.driver_memory()
    gauges = []

    def watch(name: str, read: Callable[[], int], threshold: int) -> None:
        gauges.append(Gauge(name, "bytes", read, threshold * batches, BUDGET))

    if stats:
        watch("allocated device memory", lambda: stats.allocated(device), 64)
    if stats and (reserved := stats.reserved):
        watch("reserved device memory", lambda: reserved(device), KB)
    if driver:
        watch(f"device memory by {getattr(driver, 'source', 'the driver')}", lambda: driver(device), KB)
    elif stats and (free_and_total := stats.free_and_total):

        def used() -> int:
            free, total = free_and_total(device)
            return total - free

        # Other programs move this figure, above all where the device's memory is the host's.
        if steady_reading(used, slack=0) is not None:
            watch("used device memory", used, KB if backend.device_kind(backend.index) == "discrete" else 16 * KB)
    return gauges
