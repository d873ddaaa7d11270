"""Timing the device and the CPU in turn: a workload's steps, or a raw figure such as the matmul rate."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any, Protocol

import psutil
import torch
from torch import Tensor

from torchvet.analysis.speedup import ROUNDS
from torchvet.calls.call import CPU
from torchvet.oracle.tolerance import Arithmetic
from torchvet.worker.link import tick
from torchvet.workloads.step import Place, StepRunner

_ROUND_SECONDS = 0.04
_MOST_WARM_UPS = 4
_STEADY = 0.7
_FLOATS_IN_A_MB = 2**18
_CHAIN = 100


class Side(Protocol):
    place: Place

    def run(self) -> int:
        """Do some steps, wait for them, and return how many they were."""

    def finish(self) -> None:
        """Read a result back."""


class Steps:
    """A workload's side of a comparison."""

    def __init__(self, runner: StepRunner, batches: Iterable[Any]) -> None:
        self.runner, self.place, self._batches = runner, runner.place, batches
        # Of the last step. The first is the loss.
        self.outputs: list[Tensor] = []
        self.taken = 0

    def run(self) -> int:
        before = self.taken
        for batch in self._batches:
            self.outputs = self.runner.step(batch)
            self.taken += 1
            tick()
        return self.taken - before

    def has_finite_loss(self) -> bool:
        return bool(self.outputs[0].cpu().isfinite().all())

    def finish(self) -> None:
        read_back(*self.outputs)


def read_back(*outputs: Tensor) -> None:
    """Timed too, so that a synchronize that does not wait gains nothing."""
    for output in outputs:
        (output if output.numel() == 1 else output.detach().sum()).detach().cpu()


class Stopwatch:
    def __init__(self, side: Side) -> None:
        self.side = side
        # The first pass builds the optimizer's state, so a device that compiles graphs does so again in the second.
        self._least = 2 if side.place.device.type == "cpu" else 3
        # Seconds a step, one figure for each round.
        self.times: list[float] = []
        self.warm_up_seconds = 0.0
        self.warm_up_steps = 0
        self.last_step = 0.0

    def warm_up(self) -> None:
        """Until a pass is no longer much quicker than the one before."""
        for done in range(_MOST_WARM_UPS):
            before = self.last_step
            seconds, steps = self._time(0.0)
            self.warm_up_seconds += seconds
            self.warm_up_steps += steps
            self.last_step = seconds / steps
            if done >= self._least - 1 and self.last_step > _STEADY * before:
                break

    def time_round(self, at_least: float = _ROUND_SECONDS) -> None:
        seconds, steps = self._time(at_least)
        self.times.append(seconds / steps)

    def cold_seconds(self) -> float:
        """What the warm-up took beyond as many timed steps."""
        return max(0.0, self.warm_up_seconds - self.warm_up_steps * median(self.times))

    def _time(self, at_least: float) -> tuple[float, int]:
        with self.side.place.modes():
            began = time.perf_counter()
            steps = self.side.run()
            while time.perf_counter() - began < at_least:
                steps += self.side.run()
            self.side.finish()
            return time.perf_counter() - began, steps


def take_turns(device: Stopwatch, cpu: Stopwatch) -> None:
    for number in range(ROUNDS):
        for watch in (cpu, device) if number % 2 else (device, cpu):
            watch.time_round()


def use_real_threads(*, user_chose: bool) -> None:
    """Undo what a vendor's package did to the thread pool, and keep within a container's share of the cores."""
    if not user_chose:
        threads = torch.get_num_threads()
        torch.set_num_threads(min(threads if threads > 1 else psutil.cpu_count(logical=False) or 1, _usable_cores()))


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@cache
def may_gain_from_bfloat16() -> bool:
    """Without instructions for it, a whole step in bfloat16 can take minutes."""

    def quickest(dtype: torch.dtype) -> float:
        values, times = torch.ones(256, 256, dtype=dtype), []
        for _ in range(5):
            began = time.perf_counter()
            values @ values
            times.append(time.perf_counter() - began)
        return min(times)

    return quickest(torch.bfloat16) < 1.5 * quickest(torch.float32)


@dataclass(frozen=True)
class Primitive:
    # Of the input and the device.
    compute: Callable[[Tensor, torch.device], Tensor]
    input: Tensor
    # What one step does, in `unit`.
    amount: int
    unit: str
    uses: Arithmetic | None = None
    starts_on_host: bool = False


def _matmul(size: int) -> Primitive:
    side = 64 * size
    return Primitive(lambda x, _: x @ x, torch.randn(side, side), 2 * side**3, "FLOP", "matmul")


def _bandwidth(size: int) -> Primitive:
    values = torch.randn(size * _FLOATS_IN_A_MB)
    return Primitive(lambda x, _: x * 2, values, 2 * values.nbytes, "B")


def _latency(size: int) -> Primitive:
    def chain(values: Tensor, _: torch.device) -> Tensor:
        for _step in range(_CHAIN * size):
            values = values + 1
        return values

    return Primitive(chain, torch.arange(16.0), _CHAIN * size, "operators")


def _upload(size: int) -> Primitive:
    values = torch.randn(size * _FLOATS_IN_A_MB)
    return Primitive(lambda x, device: x.to(device, copy=True), values, values.nbytes, "B", starts_on_host=True)


def _download(size: int) -> Primitive:
    values = torch.randn(size * _FLOATS_IN_A_MB)
    return Primitive(lambda x, _: x.to(CPU, copy=True), values, values.nbytes, "B")


PRIMITIVES = {"matmul": _matmul, "bandwidth": _bandwidth, "latency": _latency, "upload": _upload, "download": _download}


class Repeater:
    """A primitive in one place. On the CPU a transfer is a plain copy."""

    def __init__(self, primitive: Primitive, place: Place) -> None:
        self._primitive, self.place = primitive, place
        self._input = primitive.input if primitive.starts_on_host else primitive.input.to(place.device)
        # Kept, or a lazy device would never compute it.
        self.output = self._input

    def run(self) -> int:
        with self.place.precision():
            self.output = self._primitive.compute(self._input, self.place.device)
        self.place.wait(self.output)
        tick()
        return 1

    def finish(self) -> None:
        read_back(self.output.reshape(-1)[:1])
