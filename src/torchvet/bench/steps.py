"""One side of a comparison: a workload's steps on one device."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchvet.contract.backend import Backend
from torchvet.contract.modes import without_backend_modes
from torchvet.supervisor.link import tick
from torchvet.workloads.batches import to_device
from torchvet.workloads.workload import Workload, copy_model, make_optimizer


def _do_nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Place:
    """Where and how a side computes."""

    device: torch.device
    wait: Callable[..., None] = _do_nothing
    autocast: torch.dtype | None = None
    scaler: Callable[..., Any] | None = None

    @classmethod
    def of(cls, backend: Backend, autocast: torch.dtype | None = None) -> Place:
        scaler = backend.grad_scaler() if autocast == torch.float16 else None
        return cls(backend.device(backend.index), backend.synchronize, autocast, scaler)

    def modes(self) -> AbstractContextManager[object]:
        """A backend's modes would slow the CPU's side down, and make the device look faster."""
        return without_backend_modes() if self.device.type == "cpu" else nullcontext()

    def precision(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.autocast) if self.autocast else nullcontext()


def read_back(*outputs: Tensor) -> None:
    """Timed too, so that a synchronize that does not wait gains nothing."""
    for output in outputs:
        (output if output.numel() == 1 else output.detach().sum()).detach().cpu()


class Stepper:
    """A copy of the model in one place. A step moves its batch there, and ends when the device has finished."""

    def __init__(self, workload: Workload, batches: Iterable[Any], place: Place, *, training: bool) -> None:
        self.place = place
        self.model = copy_model(workload).to(place.device).train(training)
        # Called where a step holds the most memory.
        self.at_peak: Callable[[], object] | None = None
        self._batches = batches
        self._loss = workload.loss
        self._optimizer = make_optimizer(workload, self.model) if training else None
        self._scaler = place.scaler(init_scale=1024.0) if training and place.scaler else None
        # The last tensor that a step writes.
        self._updated = [one for one in self.model.parameters() if training and one.requires_grad][-1:]
        self._outputs: list[Tensor] = []

    def run(self) -> int:
        """One pass over the batches. Returns the number of steps."""
        steps = 0
        for batch in self._batches:
            self._outputs = [self._step(to_device(batch, self.place.device)), *self._updated]
            self.place.wait(*self._outputs)
            tick()
            steps += 1
        return steps

    def finish(self) -> None:
        read_back(*self._outputs)

    def has_finite_loss(self) -> bool:
        return bool(self._outputs[0].cpu().isfinite().all())

    def _step(self, batch: Any) -> Tensor:
        if self._optimizer:
            self._optimizer.zero_grad()
        with torch.set_grad_enabled(self._optimizer is not None), self.place.precision():
            loss = self._loss(self.model, batch)
        if self.at_peak:
            self.at_peak()
        if self._scaler:
            self._scaler.scale(loss).backward()
            self._scaler.step(self._optimizer)
            self._scaler.update()
        elif self._optimizer:
            loss.backward()
            self._optimizer.step()
        return loss.detach()
