"""In the worker: one MLP training step, checked and then timed on the device and on the CPU in turn."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from torchvet.bench.statistics import ROUNDS
from torchvet.contract.backend import Backend
from torchvet.errors import one_line
from torchvet.probes.models import CLASSES, MODELS, loss_and_gradients, mlp, training_step
from torchvet.probes.oracle import CPU, Mismatch, Oracle
from torchvet.supervisor.link import Link, Message, tick

_ROUND_SECONDS = 0.1
_WARM_UP_STEPS = 3  # the first builds the optimizer's state; a lazy device compiles the second anew


def serve(link: Link, backend: Backend, _: Message) -> None:
    while (order := link.receive()) is not None:
        try:
            link.send(_measure(backend, order["size"]))
        except Mismatch as error:
            link.send({"verdict": "wrong", "message": str(error)})
        except Exception as error:
            link.send({"verdict": "failed", "message": one_line(error)})


def _measure(backend: Backend, size: int) -> Message:
    backend.manual_seed(size)
    width, batch_size = 64 * size, 16 * size
    model, batch = mlp(width), (torch.randn(batch_size, width), torch.randint(CLASSES, (batch_size,)))
    oracle = Oracle(backend)
    oracle.compare(loss_and_gradients, model, *batch, uses="matmul", depth=MODELS["mlp"].depth)
    on_device = _Side(model, batch, backend.device(backend.index), backend.synchronize)
    on_cpu = _Side(model, batch, CPU, lambda *_: None)
    # An optimizer that does nothing would be fast.
    oracle.assert_close(on_device.first_update, on_cpu.first_update, "the update", rounded_to=torch.bfloat16)
    for round_number in range(ROUNDS):
        for side in (on_cpu, on_device) if round_number % 2 else (on_device, on_cpu):
            side.time_round()
    return {
        "cpu_times": on_cpu.times,
        "device_times": on_device.times,
        "cpu_threads": torch.get_num_threads(),
    }


class _Side:
    """A copy of the model on one device, warmed up. A step includes the batch's transfer."""

    def __init__(
        self, model: nn.Module, batch: tuple[Tensor, Tensor], device: torch.device, wait: Callable[..., None]
    ) -> None:
        self.times: list[float] = []
        self._model = copy.deepcopy(model).to(device)
        self._optimizer = torch.optim.SGD(self._model.parameters(), lr=0.01, momentum=0.9)
        self._batch = batch
        self._wait = wait
        self._last_updated = list(self._model.parameters())[-1]
        self._time_steps(1)
        self.first_update = self._last_updated.detach().cpu() - list(model.parameters())[-1].detach()
        quickest = min(self._time_steps(1) for _ in range(_WARM_UP_STEPS - 1))
        self._steps = math.ceil(_ROUND_SECONDS / quickest)

    def time_round(self) -> None:
        self.times.append(self._time_steps(self._steps))

    def _time_steps(self, steps: int) -> float:
        began = time.perf_counter()
        for _ in range(steps):
            loss = training_step(self._model, self._optimizer, *self._batch)
            self._wait(loss, self._last_updated)
            tick()
        (
            loss.cpu(),
            self._last_updated.detach().cpu(),
        )  # so that a synchronize that does not wait gains nothing
        return (time.perf_counter() - began) / steps
