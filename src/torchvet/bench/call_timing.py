"""In the worker: timing one sample of a family of calls, on the device and on the CPU."""

from __future__ import annotations

from contextlib import nullcontext
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn

from torchvet.backend.contract import Backend
from torchvet.bench.plan import Series, TimeCall
from torchvet.bench.samples import OPTIMIZERS, SAMPLES, TRANSFERS, Sample
from torchvet.bench.timing import Stopwatch, read_back
from torchvet.calls.call import CPU, dtype_name
from torchvet.results.vocabulary import CallWork
from torchvet.worker.link import Message, tick
from torchvet.workloads.estimate import META, count_work
from torchvet.workloads.step import Place
from torchvet.workloads.workload import Workload

_ROUNDS, _ROUND_SECONDS = 3, 0.006
# Seconds. One such run is long enough to even out the noise.
_LONG_RUN = 0.1
_SMALL = 2**17  # elements
# Calls in one run at each level, so that small ones outweigh the wait.
_CALLS = (4, 2, 1, 1)


def all_series() -> list[Series]:
    """Training's come first."""
    forward_only = (*OPTIMIZERS, *TRANSFERS)
    return [
        Series(name, backward, len(sample.shapes))
        for backward in (True, False)
        for name, sample in SAMPLES.items()
        if not (backward and name in forward_only)
    ]


def time_call(backend: Backend, order: TimeCall) -> Message:
    """The fields of a `TimedCall`. The CPU's side is always in float32."""
    sample, device = SAMPLES[order.name], Place.of(backend)
    dtype = backend.autocast_dtypes()[0] if order.precision == "autocast" else torch.float32
    count = 1 if sample.kind == "step" else _CALLS[order.level]
    inputs = [_inputs(sample, order.level) for _ in range(count)]
    work = _work_of(sample, inputs[0], order.backward)
    fields: Message = {"work": work._replace(dtype=dtype_name(dtype), times=work.times * count)}
    if "cpu" in order.sides:
        with (cpu := Place(CPU)).modes():
            fields["cpu_seconds"] = _seconds(Stopwatch(_Calls(sample, inputs, cpu, torch.float32, order.backward)))
    if "device" in order.sides:
        watch, stopwatch = backend.fallback_watch(), Stopwatch(_Calls(sample, inputs, device, dtype, order.backward))
        with watch() if watch else nullcontext(None) as fallbacks:
            stopwatch.warm_up()
        fields |= {"device_seconds": _seconds(stopwatch), "falls_back": bool(fallbacks)}
        fields["compile_seconds"] = stopwatch.cold_seconds()
    return fields


def _inputs(sample: Sample, level: int) -> list[Tensor]:
    return [
        torch.randint(16, shape) if place in sample.indices else torch.empty(shape).uniform_(-0.5, 0.5)
        for place, shape in enumerate(sample.shapes[level])
    ]


def _placed(inputs: list[Tensor], device: torch.device, dtype: torch.dtype, backward: bool) -> list[Tensor]:
    return [
        one.to(dtype).to(device).detach().requires_grad_(backward) if one.is_floating_point() else one.to(device)
        for one in inputs
    ]


def _work_of(sample: Sample, inputs: list[Tensor], backward: bool) -> CallWork:
    """It is counted as the calls of a user's model are."""
    if sample.kind in (*OPTIMIZERS, *TRANSFERS, "step"):
        return CallWork(sample.kind, sample.kind, sample.kind, "", backward, 1, 0, inputs[0].numel(), 0)
    workload = Workload(nn.Module(), [], lambda _, tensors: sample.compute(*tensors))
    calls = count_work(workload, workload.model, _placed(inputs, META, torch.float32, backward), backward).calls
    own = [one for one in calls if one.kind in (sample.kind, sample.kind.removeprefix("chained_"))]
    return max(own, key=lambda one: one.times)._replace(kind=sample.kind, times=sum(one.times for one in own))


def _seconds(stopwatch: Stopwatch) -> float:
    if not stopwatch.warm_up_steps:
        stopwatch.warm_up()
    for _ in range(_ROUNDS if stopwatch.last_step < _LONG_RUN else 1):
        stopwatch.time_round(_ROUND_SECONDS)
    return median(stopwatch.times)


class _Calls:
    """Each call has inputs of its own, or a compiler would make only one of them."""

    def __init__(
        self, sample: Sample, inputs: list[list[Tensor]], place: Place, dtype: torch.dtype, backward: bool
    ) -> None:
        self.place, self._sample, self._backward = place, sample, backward
        self._inputs = [
            _placed(one, CPU if sample.kind == "upload" else place.device, dtype, backward) for one in inputs
        ]
        self._leaves = [one for group in self._inputs for one in group if one.requires_grad]
        self._upstream: list[Tensor] = []
        self._optimizer, self._last = None, self._inputs[0][0]
        if sample.kind in OPTIMIZERS:
            for [weight] in self._inputs:
                weight.grad = weight + 1
            self._optimizer = OPTIMIZERS[sample.kind]([weight for [weight] in self._inputs])

    def run(self) -> int:
        outputs = self._outputs()
        if self._backward:
            self._upstream = self._upstream or [
                torch.full(one.shape, 0.5, dtype=one.dtype).to(one.device) for one in outputs
            ]
            outputs += torch.autograd.grad(outputs, self._leaves, self._upstream)
        self._last = outputs[-1].detach()
        self.place.wait(*[self._last] * (self._last.device.type == self.place.device.type))
        tick()
        return 1

    def finish(self) -> None:
        """Reading back would outweigh the smallest calls, and those are over as soon as they are started."""
        if self._last.numel() > _SMALL or self._inputs[0][0].numel() > _SMALL:
            read_back(self._last.reshape(-1)[:1])

    def _outputs(self) -> list[Any]:
        if self._optimizer:
            self._optimizer.step()
            return [weight for [weight] in self._inputs]
        if self._sample.kind in TRANSFERS:
            target = self.place.device if self._sample.kind == "upload" else CPU
            return [one.to(target, copy=True) for [one] in self._inputs]
        return [self._sample.compute(*group) for group in self._inputs]
