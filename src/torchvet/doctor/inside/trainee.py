"""A copy of the job's model on the device, and its steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from torchvet.contract.backend import Backend
from torchvet.doctor.inside.job import Job
from torchvet.errors import TorchvetError
from torchvet.workloads.batches import tensors_in, to_device
from torchvet.workloads.workload import copy_model, make_optimizer


class Trainee:
    def __init__(self, job: Job, backend: Backend, announce: Callable[[str], object]) -> None:
        self._job, self._backend, self._announce = job, backend, announce
        self.device = backend.device(backend.index)
        announce("moving the model")
        self.model = copy_model(job.workload).to(self.device)
        self._optimizer = make_optimizer(job.workload, self.model)
        # The batch of the step under way, as the job receives it.
        self.batch: Any = None

    def step(self, batch: Any, *, training: bool) -> None:
        if self.model.training != training:
            self.model.train(training)
        self._announce("moving a batch")
        self.batch = to_device(batch, self.device)
        self._announce("the forward pass")
        with torch.set_grad_enabled(training):
            outputs = self._train() if training else list(tensors_in(self._job.validate(self.model, self.batch)))
        self._announce("waiting for the device")
        self._backend.synchronize(*(one for one in outputs if one.device.type == self.device.type))
        self.batch = None

    def _train(self) -> list[Tensor]:
        self._optimizer.zero_grad()
        loss = self._job.workload.loss(self.model, self.batch)
        if not isinstance(loss, Tensor):
            raise TorchvetError(f"its loss returns {type(loss).__name__}, not a tensor")
        self._announce("the backward pass")
        loss.backward()
        self._announce("the optimizer's step")
        self._optimizer.step()
        return [loss.detach(), *self._optimizer.param_groups[-1]["params"][-1:]]
