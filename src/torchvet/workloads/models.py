"""Small ordinary models, datasets and the built-in workloads. Spawned DataLoader workers import this module.

The models' activations are smooth: at a kink, a rounding difference would switch a gradient on or off.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset, default_collate

from torchvet.oracle.tolerance import Arithmetic
from torchvet.workloads.step import Place, StepRunner
from torchvet.workloads.workload import Workload, adam

CLASSES = 10
_LOADED_BATCHES = 8


@dataclass(frozen=True)
class Model:
    build: Callable[[], nn.Module]
    # From a batch size to inputs on the CPU.
    inputs: Callable[[int], Tensor]
    # What the oracle needs to know.
    uses: Arithmetic
    depth: int

    def batch(self, size: int = 8) -> tuple[Tensor, Tensor]:
        return self.inputs(size), torch.randint(CLASSES, (size,))


def mlp(width: int = 32) -> nn.Module:
    hidden = [nn.Linear(width, width), nn.GELU(), nn.Linear(width, width), nn.Tanh()]
    return nn.Sequential(*hidden, nn.Linear(width, CLASSES))


def cnn() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.SiLU(), nn.AvgPool2d(2)),
        *(nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.SiLU(), nn.AdaptiveAvgPool2d(1)),
        *(nn.Flatten(), nn.Linear(16, CLASSES)),
    )


class Recurrent(nn.Module):
    def __init__(self, layer: Callable[..., nn.Module] = nn.LSTM, features: int = 12, width: int = 16) -> None:
        super().__init__()
        self.layer = layer(features, width, batch_first=True)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, sequences: Tensor) -> Tensor:
        logits: Tensor = self.head(self.layer(sequences)[0][:, -1])
        return logits


class Transformer(nn.Module):
    def __init__(self, width: int = 16, heads: int = 2) -> None:
        super().__init__()
        self.embedding = nn.Embedding(50, width)
        self.encoder = nn.TransformerEncoderLayer(width, heads, 2 * width, 0.0, "gelu", batch_first=True)
        self.head = nn.Linear(width, CLASSES)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.encoder(self.embedding(tokens)).mean(1))
        return logits


MODELS = {
    "mlp": Model(mlp, lambda size: torch.randn(size, 32), "matmul", depth=6),
    "cnn": Model(cnn, lambda size: torch.randn(size, 3, 8, 8), "convolution", depth=8),
    "lstm": Model(Recurrent, lambda size: torch.randn(size, 5, 12), "convolution", depth=12),
    "transformer": Model(Transformer, lambda size: torch.randint(50, (size, 6)), "matmul", depth=14),
}


def gradients(model: nn.Module) -> dict[str, Tensor | None]:
    return {f"{name}.grad": parameter.grad for name, parameter in model.named_parameters()}


def loss_and_gradients(model: nn.Module, inputs: Tensor, labels: Tensor) -> dict[str, Tensor | None]:
    loss = functional.cross_entropy(model(inputs), labels)
    loss.backward()
    return {"loss": loss, **gradients(model)}


def training_step(model: nn.Module, optimizer: torch.optim.Optimizer, inputs: Tensor, labels: Tensor) -> Tensor:
    """One step on the model's device, from a batch on any. Returns the loss without waiting for it."""
    return StepRunner(model, cross_entropy, optimizer, Place(next(model.parameters()).device)).step((inputs, labels))[0]


def cross_entropy(model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
    return functional.cross_entropy(model(batch[0]), batch[1])


class Numbered(Dataset[tuple[Tensor, int]]):
    """Each sample follows from its index, and no two are alike, so a batch can be checked without a copy."""

    def __init__(self, length: int, width: int = 32) -> None:
        self.length = length
        self.width = width

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return (torch.arange(self.width) + index * 3.0) % 251 / 64 + index / 1024, index % CLASSES

    def batches(self, size: int) -> list[list[Tensor]]:
        """What an unshuffled loader must yield."""
        starts = range(0, self.length, size)
        samples = [[self[index] for index in range(start, min(start + size, self.length))] for start in starts]
        return [default_collate(batch) for batch in samples]


def _classifier(model: nn.Module, inputs: Tensor) -> Workload:
    return Workload(model, [(inputs, torch.randint(CLASSES, (len(inputs),)))], cross_entropy, adam)


def _mlp(size: int) -> Workload:
    return _classifier(mlp(64 * size), torch.randn(16 * size, 64 * size))


def _cnn(size: int) -> Workload:
    width = 8 * size
    model = nn.Sequential()
    for channels in (3, width, width):
        model.extend(
            nn.Sequential(nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.SiLU())
        )
    model.extend(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES)))
    return _classifier(model, torch.randn(2 * size, 3, 16, 16))


def _transformer(size: int) -> Workload:
    return _classifier(Transformer(width=32 * size, heads=size), torch.randint(50, (2 * size, 32)))


def _lstm(size: int) -> Workload:
    return _classifier(Recurrent(features=32 * size, width=32 * size), torch.randn(8 * size, 8, 32 * size))


class _Oscillators(nn.Module):
    """A simulation whose stiffness is learned: a long chain of elementwise operators, which a compiler can fuse."""

    def __init__(self) -> None:
        super().__init__()
        self.stiffness = nn.Parameter(torch.ones(256))

    def forward(self, position: Tensor) -> Tensor:
        speed = position * 0.5
        for _ in range(6):
            speed = speed + 0.05 * ((1 - position * position) * speed - position)
            position = position + 0.05 * speed
        return self.stiffness * position


def _elementwise(size: int) -> Workload:
    return Workload(_Oscillators(), [torch.rand(8 * size**3, 256)], lambda model, x: model(x).square().mean(), adam)


def _dataloader(size: int) -> Workload:
    samples = Numbered(_LOADED_BATCHES * 16 * size, 64 * size)
    # Never forked: a child of a process that holds a device may hang.
    loader = DataLoader(samples, 16 * size, num_workers=1, persistent_workers=True, multiprocessing_context="spawn")
    return Workload(mlp(64 * size), loader, cross_entropy, adam)


# Doubling a size makes a step about eight times the work.
BUILDERS: dict[str, Callable[[int], Workload]] = {
    "mlp": _mlp,
    "cnn": _cnn,
    "transformer": _transformer,
    "lstm": _lstm,
    "elementwise": _elementwise,
    "dataloader": _dataloader,
}
