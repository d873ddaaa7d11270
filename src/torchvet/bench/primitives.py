"""The device's raw figures: matmul rate, memory bandwidth, latency of an operator, and transfers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from torchvet.bench.stopwatch import read_back
from torchvet.calls.call import CPU
from torchvet.oracle.tolerance import Arithmetic
from torchvet.worker.link import tick
from torchvet.workloads.step import Place

_FLOATS_IN_A_MB = 2**18
_CHAIN = 100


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
