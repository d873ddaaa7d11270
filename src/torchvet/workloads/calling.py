"""A workload from a bare model and batch, as `select_device` is given them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from torchvet.errors import TorchvetError
from torchvet.workloads.batches import tensors_in
from torchvet.workloads.workload import Workload, adam

Call = Callable[[nn.Module, Any], Any]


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
