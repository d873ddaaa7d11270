"""A training job, as users describe it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torchvet.errors import TorchvetError
from torchvet.workloads.batches import tensors_in

OptimizerFactory = Callable[[Any], torch.optim.Optimizer]
Call = Callable[[nn.Module, Any], Any]


@dataclass
class Workload:
    """A model on the CPU, iterables of batches on the CPU, and `loss(model, batch)`.

    `optimizer(parameters)` makes the optimizer; without it, that is SGD. Inference is timed on `val_data`, if given.
    """

    model: nn.Module
    train_data: Iterable[Any]
    loss: Callable[[Any, Any], Tensor]
    optimizer: OptimizerFactory | None = None
    val_data: Iterable[Any] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.model, nn.Module):
            raise TorchvetError(f"a Workload's model must be a torch.nn.Module, not {type(self.model).__name__}")
        if not callable(self.loss):
            raise TorchvetError("a Workload's loss must be a function of the model and a batch")
        if not (self.optimizer is None or callable(self.optimizer)):
            raise TorchvetError("a Workload's optimizer must be a function from parameters to a new optimizer")


def initialise(workload: Workload, batch: Any) -> None:
    """Lazy modules get their weights, so that all copies start from the same."""
    if any(map(nn.parameter.is_lazy, (*workload.model.parameters(), *workload.model.buffers()))):
        with torch.no_grad():
            workload.loss(workload.model, copy.deepcopy(batch))


def copy_model(workload: Workload) -> nn.Module:
    """A plain deep copy refuses computed attributes, such as the weight that `weight_norm` leaves."""
    computed = {id(one): one.detach().clone() for one in tensors_in(workload.model) if not one.is_leaf}
    model = copy.deepcopy(workload.model, computed)
    for one in model.parameters():
        if not one.is_leaf:  # the copy of a scripted module is still tied to its original
            one.detach_().requires_grad_()
    return model


def make_optimizer(workload: Workload, model: nn.Module) -> torch.optim.Optimizer:
    """For a copy of the model, after it has been moved: some backends replace the parameters."""
    if workload.optimizer is None:
        return torch.optim.SGD(model.parameters(), lr=1e-3)
    return workload.optimizer(model.parameters())


def adam(parameters: Any) -> torch.optim.Optimizer:
    # Slow to learn: once a batch is known by heart, gradients become denormal and a CPU crawls.
    return torch.optim.Adam(parameters, lr=1e-5)


def workloads_of(model: nn.Module | Workload, batch: Any) -> list[Workload]:
    """One for each way in which the model might take the batch, the likeliest first."""
    if isinstance(model, Workload):
        return [model if batch is None else Workload(model.model, [batch], model.loss, model.optimizer)]
    calls: list[Call] = [lambda model, batch: model(batch)]
    if isinstance(batch, Mapping):
        calls.insert(0, lambda model, batch: model(**batch))
    elif isinstance(batch, list | tuple):
        with_labels: list[Call] = [lambda model, batch: model(*batch[:-1]), lambda model, batch: model(batch[0])]
        calls = [lambda model, batch: model(*batch), *with_labels, *calls]
    return [Workload(model, [batch], _mean_square_of(call), adam) for call in calls]


def _mean_square_of(call: Call) -> Callable[[nn.Module, Any], Tensor]:
    def loss(model: nn.Module, batch: Any) -> Tensor:
        terms = [one.float().square().mean() for one in tensors_in(call(model, batch)) if one.is_floating_point()]
        if not terms:
            raise TorchvetError("the model returns no floating-point tensor")
        return sum(terms[1:], terms[0])

    return loss
