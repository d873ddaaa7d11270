"""Readings of each place where memory can grow: for leak checks, and for the doctor's job."""

from __future__ import annotations

import ctypes
import gc
import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
from torch import Tensor

from torchvet.backend.contract import Backend
from torchvet.memory.leak_rule import Gauge

KB, MB = 2**10, 2**20
BUDGET = 512 * MB
# Each gauge, after its role: "device", "main" and "workers" are places, and the others only tell causes apart.
Gauges = list[tuple[str, Gauge]]

_LEAST = {"device": KB, "main": 16 * KB, "workers": 64 * KB}
# The heap of a large process creeps in proportion.
_CREEP = 1e-4


def loading_gauges(other_workers: set[int]) -> Gauges:
    def of_workers(measure: Callable[[psutil.Process], int]) -> Gauge:
        read = partial(_workers_memory, measure, other_workers)
        return Gauge("the loader's workers", "bytes", read, _LEAST["workers"], BUDGET)

    return [("main", _main()), ("workers", of_workers(_unshared)), ("allocated by workers", of_workers(_resident))]


def computing_gauges(backend: Backend) -> Gauges:
    on_device = [] if backend.device(backend.index).type == "cpu" else device_gauges(backend)
    return [
        ("main", _main()),
        *(("device", replace(gauge, threshold=max(gauge.threshold, _LEAST["device"]))) for gauge in on_device),
        ("tensors", Gauge("live tensors", "tensors", _live_tensors, 0.5, float("inf"))),
    ]


def _main() -> Gauge:
    return Gauge("the main process", "bytes", _main_memory, max(_LEAST["main"], _CREEP * _main_memory()), BUDGET)


def _live_tensors() -> int:
    return sum(issubclass(type(one), Tensor) for one in gc.get_objects())


def _main_memory() -> int:
    release_freed_heap()
    return _resident(psutil.Process())


def _workers_memory(measure: Callable[[psutil.Process], int], others: set[int]) -> int:
    total = 0
    for worker in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += 0 if worker.pid in others else measure(worker)
    return total


def _resident(process: psutil.Process) -> int:
    """Without pages of files: a memory-mapped dataset is the remedy, and no leak."""
    return _from_proc(process, "status", "RssAnon|RssShmem|VmSwap") or memory_of(process)


def _unshared(process: psutil.Process) -> int:
    """Unlike the resident size, it grows when a forked worker copies a page that it shared."""
    return _from_proc(process, "smaps_rollup", "Pss_Anon|SwapPss") or memory_of(process)


def _from_proc(process: psutil.Process, file: str, fields: str) -> int:
    """0 where the system has no such file."""
    with suppress(OSError):
        text = Path(f"/proc/{process.pid}/{file}").read_text()
        return KB * sum(map(int, re.findall(rf"^(?:{fields}):\s+(\d+)", text, re.MULTILINE)))
    return 0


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
    """Trim the heap, so that resident memory shows a leak."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # not glibc
            ctypes.CDLL(None).malloc_trim(0)


def memory_of(process: psutil.Process) -> int:
    # Windows trims what is resident as it pleases, but not what is committed. psutil calls that `vms` there.
    # Its `private` is the same figure on Windows, but Wine leaves it uninitialised.
    return int(process.memory_info().vms if sys.platform == "win32" else process.memory_info().rss)


def _total(count: Callable[[psutil.Process], int]) -> int:
    total, own = 0, psutil.Process()
    for process in [own, *own.children(recursive=True)]:
        with suppress(psutil.Error):
            total += count(process)
    return total


def host_gauges(batches: int, window: int, excused_handles: Callable[[], int]) -> Sequence[Gauge]:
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
