"""The one step runner. Checks, the bench and the doctor all take their steps with it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torchvet.backend.contract import Backend
from torchvet.backend.modes import without_backend_modes
from torchvet.errors import TorchvetError
from torchvet.workloads.batches import tensors_in, to_device
from torchvet.workloads.workload import Workload, copy_model, make_optimizer

BACKWARD, UPDATE, WAIT = "the backward pass", "the optimizer's step", "waiting for the device"
# torch's default of 65,536 overflows at first, and each step that is skipped would look fast.
_LOSS_SCALE = 1024.0


def _do_nothing(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Place:
    """Where and how a step is computed."""

    device: torch.device
    wait: Callable[..., None] = _do_nothing
    autocast: torch.dtype | None = None
    scaler: Callable[..., Any] | None = None

    @classmethod
    def of(cls, backend: Backend, precision: str = "float32") -> Place:
        autocast = backend.autocast_dtypes()[0] if precision == "autocast" else None
        scaler = backend.grad_scaler() if autocast == torch.float16 else None
        return cls(backend.device(backend.index), backend.synchronize, autocast, scaler)

    def modes(self) -> AbstractContextManager[object]:
        """A backend's modes would slow the CPU's side down, and make the device look faster."""
        return without_backend_modes() if self.device.type == "cpu" else nullcontext()

    def precision(self) -> AbstractContextManager[object]:
        return torch.autocast(self.device.type, self.autocast) if self.autocast else nullcontext()


class StepRunner:
    """Steps of a model that is already in its place. Without an optimizer they are inference."""

    def __init__(
        self, model: nn.Module, loss: Callable[[Any, Any], Any], optimizer: torch.optim.Optimizer | None, place: Place
    ) -> None:
        self.model, self.place, self._loss, self._optimizer = model, place, loss, optimizer
        self.scaler = place.scaler(init_scale=_LOSS_SCALE) if optimizer and place.scaler else None
        # Told of each phase of a step as it begins.
        self.on_phase: Callable[[str], object] = _do_nothing
        # The batch of the step under way, as the model receives it.
        self.batch: Any = None

    @classmethod
    def of(cls, workload: Workload, place: Place, *, training: bool) -> StepRunner:
        """With a new copy of the model."""
        model = copy_model(workload).to(place.device).train(training)
        return cls(model, workload.loss, make_optimizer(workload, model) if training else None, place)

    def step(self, batch: Any, validate: Callable[[Any, Any], Any] | None = None) -> list[Tensor]:
        """Move the batch, compute, and wait. With `validate`, call that in place of the loss, and do not train.

        Returns what was waited for: the loss, and the last weight that the optimizer writes.
        """
        optimizer = None if validate else self._optimizer
        self.on_phase("moving a batch")
        self.batch = to_device(batch, self.place.device)
        self.on_phase("the forward pass")
        if optimizer:
            optimizer.zero_grad()
        with torch.set_grad_enabled(optimizer is not None), self.place.precision():
            loss = (validate or self._loss)(self.model, self.batch)
        if not (validate or isinstance(loss, Tensor)):
            raise TorchvetError(f"its loss returns {type(loss).__name__}, not a tensor")
        outputs = [one.detach() for one in tensors_in(loss)]
        if optimizer:
            self._train(loss, optimizer)
            outputs += optimizer.param_groups[-1]["params"][-1:]
        self.on_phase(WAIT)
        self.place.wait(*(one for one in outputs if one.device.type == self.place.device.type))
        self.batch = None
        return outputs

    def _train(self, loss: Tensor, optimizer: torch.optim.Optimizer) -> None:
        self.on_phase(BACKWARD)
        (self.scaler.scale(loss) if self.scaler else loss).backward()
        self.on_phase(UPDATE)
        if self.scaler:
            self.scaler.step(optimizer)
            self.scaler.update()
        else:
            optimizer.step()
