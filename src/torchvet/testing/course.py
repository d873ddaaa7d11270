"""A few steps of training whose outcome is known, for checks in which something else runs the loop."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, TensorDataset

from torchvet.calls.call import CPU
from torchvet.oracle.assertions import Oracle
from torchvet.oracle.judge import require, widen
from torchvet.oracle.step_policy import CoursePolicy, Rounding
from torchvet.worker.cpu_reference import on_cpu
from torchvet.workloads.models import MODELS, cross_entropy
from torchvet.workloads.step import Place, StepRunner

Loss = Callable[[Any, Any], Tensor]
BATCH = 8
_MLP = MODELS["mlp"]


def sgd(parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    """With so much momentum, a step that has lost the optimizer's state is plainly wrong."""
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


def assert_trained(
    weights: Mapping[str, Tensor], start: nn.Module, loss: Loss, steps: Sequence[Any], rounding: Rounding
) -> None:
    """The weights must be those of `start` after a step of `sgd` on each of these batches."""
    trained = on_cpu(_trained, start, loss, steps)
    require(CoursePolicy(start.state_dict(), trained, rounding, len(steps)).judge(weights))


def _trained(start: nn.Module, loss: Loss, steps: Sequence[Any]) -> Mapping[str, Tensor]:
    model = copy.deepcopy(start).double()
    runner = StepRunner(model, loss, sgd(model.parameters()), Place(CPU))
    for batch in steps:
        runner.step(tree_map_only(Tensor, widen, batch))
    return model.state_dict()


class Course:
    """With `tied`, two layers share a weight."""

    def __init__(self, steps: int = 2, *, tied: bool = False) -> None:
        self.batches = [_MLP.batch(BATCH) for _ in range(steps)]
        self._start = _MLP.build()
        if tied:
            self._start.get_submodule("2").weight = self._start.get_parameter("0.weight")

    def model(self) -> nn.Module:
        return copy.deepcopy(self._start)

    def loader(self, processes: int = 1) -> DataLoader[tuple[Tensor, ...]]:
        return DataLoader(TensorDataset(*map(torch.cat, zip(*self.batches, strict=True))), BATCH // processes)

    def share(self, rank: int, processes: int) -> list[list[Tensor]]:
        """One process's part of each batch."""
        return [[part.chunk(processes)[rank] for part in batch] for batch in self.batches]

    def assert_learned(
        self,
        oracle: Oracle,
        weights: Mapping[str, Tensor],
        *,
        epochs: int = 1,
        accumulation: int = 1,
        rounded_to: torch.dtype | None = None,
    ) -> None:
        batches = self.batches * epochs
        # Gradients that are accumulated over some batches are those of one large batch.
        groups = [batches[at : at + accumulation] for at in range(0, len(batches) - accumulation + 1, accumulation)]
        steps = [list(map(torch.cat, zip(*group, strict=True))) for group in groups]
        rounding = Rounding(oracle.precision, "matmul", _MLP.depth, rounded_to or torch.float32)
        assert_trained(weights, self._start, cross_entropy, steps, rounding)

    def assert_outputs(self, oracle: Oracle, outputs: list[Tensor]) -> None:
        """Of the untrained model, for each batch."""
        expected = [self._start(inputs) for inputs, _ in self.batches]
        oracle.assert_close(outputs, expected, "the output", uses="matmul", depth=_MLP.depth)

    def assert_loss(self, oracle: Oracle, loss: float) -> None:
        """Of the untrained model, over all batches."""
        expected = torch.stack([functional.cross_entropy(self._start(x), labels) for x, labels in self.batches]).mean()
        oracle.assert_close(torch.tensor(loss), expected, "the loss", uses="matmul", depth=_MLP.depth)
