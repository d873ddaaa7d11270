"""A few steps of training whose outcome is known, for checks in which something else runs the loop."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from torchvet.probes.cpu_reference import on_cpu
from torchvet.probes.models import MODELS
from torchvet.probes.oracle import Oracle

BATCH = 8
_MLP = MODELS["mlp"]


def sgd(parameters: Iterable[Tensor]) -> torch.optim.Optimizer:
    """With so much momentum, a step that has lost the optimizer's state is plainly wrong."""
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


def _trained(start: nn.Module, batches: list[tuple[Tensor, Tensor]], accumulation: int) -> Mapping[str, Tensor]:
    model = copy.deepcopy(start).double()
    optimizer = sgd(model.parameters())
    for number, (inputs, labels) in enumerate(batches, start=1):
        (functional.cross_entropy(model(inputs.double()), labels) / accumulation).backward()
        if number % accumulation == 0:
            optimizer.step()
            optimizer.zero_grad()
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
        """The changes are judged: beside the weights they are so small that no training at all might pass."""
        batches, start = self.batches * epochs, self._start.state_dict()
        learned, expected = (
            {name: weight.detach().cpu().double() - start[name] for name, weight in one.items()}
            for one in (weights, on_cpu(_trained, self._start, batches, accumulation))
        )
        steps = len(batches) // accumulation
        rounding = rounded_to or torch.float32
        # A weight is some 30 times its change, and rounds to float32 at each step.
        depth = _MLP.depth * steps * (4 if rounding == torch.float32 else 1)
        oracle.assert_close(learned, expected, "the change of weight", uses="matmul", depth=depth, rounded_to=rounding)

    def assert_outputs(self, oracle: Oracle, outputs: list[Tensor], rounded_to: torch.dtype | None = None) -> None:
        """Of the untrained model, for each batch."""
        expected = [self._start(inputs) for inputs, _ in self.batches]
        oracle.assert_close(outputs, expected, "the output", uses="matmul", depth=_MLP.depth, rounded_to=rounded_to)

    def assert_loss(self, oracle: Oracle, loss: float) -> None:
        """Of the untrained model, over all batches."""
        expected = torch.stack([functional.cross_entropy(self._start(x), labels) for x, labels in self.batches]).mean()
        oracle.assert_close(torch.tensor(loss), expected, "the loss", uses="matmul", depth=_MLP.depth)
