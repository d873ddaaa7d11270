"""The gauges of leak checks. Host and device are judged apart: a card's leak need not show on the host."""

from __future__ import annotations

import ctypes
import gc
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Literal

import psutil

from torchvet.checks import unsupported
from torchvet.contract.backend import Backend
from torchvet.probes.trend import Gauge, follow
from torchvet.supervisor import memory

Resource = Literal["host", "device", "handles"]

KB, MB = 2**10, 2**20
_BUDGET = 256 * MB


def assert_no_leak(
    backend: Backend,
    resource: Resource,
    step: Callable[[int], object],
    measured: dict[str, Any],
    steps: int = 160,
) -> None:
    """Run `step(n)` at least `steps` times, and eight times as often if the resource keeps growing."""
    gauges = {"host": _host_gauges, "device": _device_gauges, "handles": _handle_gauges}[resource](backend)

    def settle() -> None:
        backend.synchronize()
        gc.collect()

    follow(step, gauges, steps, settle)
    for gauge in gauges:
        measured[gauge.name] = {
            f"{gauge.unit} per step": round(gauge.per_step, 2),
            "readings": gauge.readings,
        }
    if leaks := [_account(gauge) for gauge in gauges if gauge.leaks]:
        raise AssertionError("\n".join(leaks))


def steady_reading(read: Callable[[], int], slack: int = MB) -> int | None:
    """The value of a gauge that other programs can move, or None if it does not rest while we are idle."""
    readings = []
    for _ in range(5):
        readings.append(read())
        time.sleep(0.02)
    return readings[-1] if max(readings) - min(readings) <= slack else None


def host_memory() -> int:
    """Resident bytes of this process and its descendants. Unlike shares of pages, no other program moves them."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # not glibc
            ctypes.CDLL(None).malloc_trim(0)  # or a leak would first fill freed heap, unseen
    return memory.resident(_family())


def _account(gauge: Gauge) -> str:
    readings = ", ".join(f"{value:,} at step {step}" for step, value in gauge.readings)
    return f"{gauge.name} grows by {gauge.per_step:,.1f} {gauge.unit} a step and does not level off\n({readings})"


def _family() -> list[psutil.Process]:
    process = psutil.Process()
    return [process, *process.children(recursive=True)]


def _total(count: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in _family():
        with suppress(psutil.Error):
            total += count(process)
    return total


def _host_gauges(_: Backend) -> Sequence[Gauge]:
    return [Gauge("host memory", "bytes", host_memory, threshold=16 * KB, budget=_BUDGET)]


def _handle_gauges(_: Backend) -> Sequence[Gauge]:
    handles = getattr(psutil.Process, "num_handles" if sys.platform == "win32" else "num_fds")
    return [
        Gauge("open handles", "handles", lambda: _total(handles), threshold=0.05, budget=100),
        Gauge("threads", "threads", lambda: _total(psutil.Process.num_threads), threshold=0.05, budget=100),
    ]


def _device_gauges(backend: Backend) -> Sequence[Gauge]:
    """The allocator's counter, and every reading from outside it, which sees what the counter forgets."""
    device = backend.device(backend.index)
    stats, driver = backend.memory_stats(), backend.driver_memory()
    gauges = []
    if stats:
        gauges.append(Gauge("allocated device memory", "bytes", lambda: stats.allocated(device), 256, _BUDGET))
    if stats and (reserved := stats.reserved):
        gauges.append(Gauge("reserved device memory", "bytes", lambda: reserved(device), 16 * KB, _BUDGET))
    if driver:
        gauges.append(Gauge("device memory by the driver", "bytes", lambda: driver(device), 16 * KB, _BUDGET))
    # A software or integrated device's free memory is the host's, which every program moves.
    elif stats and (free_and_total := stats.free_and_total) and backend.device_kind(backend.index) == "discrete":
        used = Gauge("used device memory", "bytes", lambda: -free_and_total(device)[0], 64 * KB, _BUDGET)
        if steady_reading(used.read, slack=0) is not None:
            gauges.append(used)
    return gauges or unsupported("the backend has neither a memory counter nor a reading from its driver")
