"""A training job, as users describe it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from torchvet.errors import TorchvetError

OptimizerFactory = Callable[[Any], torch.optim.Optimizer]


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


def make_optimizer(workload: Workload, model: nn.Module) -> torch.optim.Optimizer:
    """For a copy of the model, after it has been moved: some backends replace the parameters."""
    if workload.optimizer is None:
        return torch.optim.SGD(model.parameters(), lr=1e-3)
    return workload.optimizer(model.parameters())


def adam(parameters: Any) -> torch.optim.Optimizer:
    # Slow to learn: once a batch is known by heart, gradients become denormal and a CPU crawls.
    return torch.optim.Adam(parameters, lr=1e-5)
