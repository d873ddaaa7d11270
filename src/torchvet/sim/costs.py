"""A planted cost model, under which the true crossover between the CPU and the device is known.

It replaces `time.perf_counter` with a clock that only operators advance, on the device and on the CPU alike.
The device's work is queued, and reaches the clock only when the host waits for it.
"""

from __future__ import annotations

import time
from dataclasses import dataclass, fields
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from torchvet.errors import TorchvetError
from torchvet.sim import timeline
from torchvet.sim.internals import DEVICE_TYPE
from torchvet.workloads.batches import tensors_in
from torchvet.workloads.estimate import flops_of


@dataclass(frozen=True)
class Costs:
    """Seconds to launch an operator, FLOPs and bytes a second, and seconds before the first operator."""

    latency: float = 1e-3
    rate: float = 1e11
    bandwidth: float = 1e10
    startup: float = 2.0
    cpu_latency: float = 2e-4
    cpu_rate: float = 2e9
    cpu_bandwidth: float = 1e9

    @classmethod
    def parse(cls, text: str) -> Costs:
        try:
            return cls(**{name.strip(): float(value) for name, value in (one.split("=") for one in text.split(","))})
        except (TypeError, ValueError) as error:
            names = ", ".join(field.name for field in fields(cls))
            raise TorchvetError(f"costs {text!r} are not NAME=NUMBER pairs; the names are {names}") from error


class Clock(TorchDispatchMode):
    # Other modes of a backend are switched off for the CPU's work. This one must charge for it.
    watches_the_cpu = True

    def __init__(self, costs: Costs) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._costs = costs
        self._now = self._busy_until = 0.0
        self._startup = costs.startup

    def read(self) -> float:
        return self._now

    def wait(self) -> None:
        self._now = max(self._now, self._busy_until)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        tensors = list(tensors_in([args, kwargs, result]))
        places = {tensor.device.type for tensor in tensors}
        if func.is_view or not tensors or "meta" in places:
            return result
        costs, flops = self._costs, flops_of(func, args, kwargs or {}, result)
        traffic = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
        if DEVICE_TYPE in places:
            self._now += costs.latency + self._startup
            self._startup = 0.0
            self._busy_until = max(self._now, self._busy_until) + flops / costs.rate + traffic / costs.bandwidth
        else:
            self._now += costs.cpu_latency + flops / costs.cpu_rate + traffic / costs.cpu_bandwidth
        return result


def plant(costs: Costs) -> None:
    """For the life of the process."""
    clock, complete = Clock(costs), timeline.complete

    def complete_and_wait(position: timeline.Clock) -> None:
        complete(position)
        clock.wait()

    timeline.complete = complete_and_wait
    # A fused CPU kernel would hide its products, and so cost less than the same work on the device.
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    torch.backends.cuda.enable_flash_sdp(False)
    start = time.perf_counter()
    time.perf_counter = lambda: start + clock.read()
    clock.__enter__()  # type: ignore[no-untyped-call]
