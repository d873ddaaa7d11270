"""Small ordinary models with their batches, for checks and benchmarks.

Their activations are smooth: at a kink, a rounding difference would switch a gradient on or off.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from torchvet.oracle.tolerance import Arithmetic
from torchvet.workloads.step import Place, StepRunner

CLASSES = 10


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
