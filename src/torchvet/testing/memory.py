"""For checks of memory: the assertion that nothing leaks, known allocations, and undisturbed readings."""

from __future__ import annotations

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import pytest
import torch

from torchvet.backend.contract import Backend
from torchvet.checks import unsupported
from torchvet.memory.gauges import KB, MB, device_gauges, host_gauges
from torchvet.memory.leak_rule import STRETCHES, Gauge, follow
from torchvet.testing.timing import undisturbed
from torchvet.worker.link import tick

Side = Literal["host", "device"]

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
        gauges = host_gauges(batches, window, lambda: done * torch_handles)
    else:
        gauges = require_device_gauges(backend, batches)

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


def require_device_gauges(backend: Backend, batches: int = 1) -> Sequence[Gauge]:
    reason = "the backend has neither a memory counter nor a reading from its driver"
    return device_gauges(backend, batches) or unsupported(reason)


def _account(gauge: Gauge) -> str:
    shown = gauge.readings[:: -max(1, len(gauge.readings) // _READINGS_SHOWN)][::-1]
    readings = ", ".join(f"{value:,} at step {step}" for step, value in shown)
    return f"{gauge.name}: {gauge.lasting_rate:,.2f} {gauge.unit} more with each step, and no end to it\n({readings})"


def _curve(gauge: Gauge, window: int) -> dict[str, Any]:
    """For the report's chart. It has every reading of the last window, by which a gauge is found level."""
    judged_from = gauge.readings[-1][0] - window
    thinned = gauge.readings[:: -math.ceil(len(gauge.readings) / _READINGS_RECORDED)]
    points = sorted({*thinned, *(one for one in gauge.readings if one[0] >= judged_from)})
    return {"name": gauge.name, "unit": gauge.unit, "leaks": gauge.leaks(window), "window": window, "points": points}


class Memory:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.device = backend.device(backend.index)

    def block(self, nbytes: int, value: float = 1.0) -> torch.Tensor:
        """Written and complete, since some devices take memory only then."""
        block = torch.full((nbytes // 4,), value, dtype=torch.float32, device=self.device)
        self._backend.synchronize(block)
        tick()
        return block

    def settle(self) -> None:
        self._backend.synchronize()
        gc.collect()
        self._backend.synchronize()

    def release(self) -> None:
        """Empty the cache, where there is a way to."""
        self.settle()
        if release := self._backend.cache_release():
            release()
            self._backend.synchronize()

    def part(self, name: str) -> Callable[[torch.device], object]:
        """A field of `MemoryStats`. Without it the check is `unsupported`."""
        part: Callable[[torch.device], object] | None = getattr(self._backend.memory_stats(), name, None)
        return part or unsupported(f"the backend's memory statistics have no {name}")

    def read(self, name: str = "allocated") -> int:
        self.settle()
        value = self.part(name)(self.device)
        assert isinstance(value, int), f"{name} is {value!r}, not a number of bytes"
        return value

    def held(self) -> dict[str, int]:
        """Each figure that the backend has for live tensors and the cache together."""
        stats, driver = self._backend.memory_stats(), self._backend.driver_memory()
        readers = {"reserved memory": stats and stats.reserved, "the driver's figure": driver}
        self.settle()
        return {name: read(self.device) for name, read in readers.items() if read}


@contextmanager
def quiet_memory(backend: Backend) -> Iterator[Memory]:
    """Starts and ends with an empty cache, whose blocks may be larger than what is asked for."""
    memory = Memory(backend)
    with undisturbed():
        memory.block(KB)  # what the first kernel sets up is not the check's
        memory.release()
        yield memory
        memory.release()


def most_for(nbytes: int) -> int:
    """What a sound allocator may book for a block, with its rounding."""
    return nbytes * 3 // 2 + 2 * MB
