"""Twenty models that are on no ladder, from tiny to well past the planted crossovers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn


class Through(nn.Module):
    """Layers, and a function that says how to use them."""

    def __init__(self, forward: Callable[..., Tensor], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = forward, nn.ModuleList(layers)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.function(inputs, *self.layers)


def dense(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Module:
    return nn.Sequential(*(layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())))


def residual(block: nn.Module) -> nn.Module:
    return Through(lambda x, inner: x + inner(x), block)


def resnet(width: int) -> nn.Module:
    def half() -> list[nn.Module]:
        return [nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(2, width), nn.ReLU()]

    blocks = [residual(nn.Sequential(*half(), *half())) for _ in range(2)]
    return nn.Sequential(nn.Conv2d(3, width, 5, stride=2), *blocks, nn.AdaptiveAvgPool2d(1))


def separable(width: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, width, 1), nn.Conv2d(width, width, 3, groups=width), nn.Conv2d(width, 8, 1))


def autoencoder(width: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(1, width, 4, 2), nn.Tanh(), nn.ConvTranspose2d(width, 1, 4, 2))


def encoder(width: int, depth: int) -> nn.Module:
    layers = (nn.TransformerEncoderLayer(width, 2, 4 * width, dropout=0, batch_first=True) for _ in range(depth))
    return nn.Sequential(*layers)


def recurrent(kind: type[nn.Module], width: int, depth: int = 1) -> nn.Module:
    return Through(lambda x, layer: layer(x)[0], kind(width, width, depth, batch_first=True))


def recommender(rows: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Embedding(rows, width), nn.Flatten(), nn.Linear(4 * width, 1))


def other_models() -> Iterator[tuple[str, nn.Module, Tensor]]:
    """Each one's name, the model, and a batch."""
    batch = torch.randn
    yield "logistic regression", dense(100, 1, activation=nn.Sigmoid), batch(32, 100)
    yield "linear layer, large batch", dense(256, 256), batch(4096, 256)
    yield "deep narrow MLP", dense(*[32] * 13), batch(64, 32)
    yield "wide MLP, one sample", dense(1024, 1024, 1024), batch(1, 1024)
    yield "dense autoencoder", dense(784, 128, 32, 128, 784, activation=nn.Tanh), batch(64, 784)
    yield "residual MLP", nn.Sequential(*(residual(dense(256, 512, 256)) for _ in range(3))), batch(512, 256)
    lenet = nn.Sequential(nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5), nn.Flatten(), dense(1024, 84, 10))
    yield "LeNet", lenet, batch(8, 1, 28, 28)
    yield "small ResNet", resnet(8), batch(2, 3, 20, 20)
    yield "larger ResNet", resnet(48), batch(16, 3, 36, 36)
    yield "separable convolutions", separable(32), batch(16, 3, 32, 32)
    yield "convolutional autoencoder", autoencoder(8), batch(4, 1, 28, 28)
    audio = nn.Sequential(nn.Conv1d(1, 32, 9), nn.ReLU(), nn.Conv1d(32, 32, 9, dilation=4))
    yield "audio convolutions", audio, batch(8, 1, 1000)
    yield "small encoder", encoder(16, 3), batch(2, 10, 16)
    yield "encoder, long sequences", encoder(64, 1), batch(4, 256, 64)
    yield "wide encoder", encoder(256, 1), batch(16, 48, 256)
    yield "small GRU", recurrent(nn.GRU, 16), batch(4, 12, 16)
    yield "wide GRU", recurrent(nn.GRU, 512), batch(128, 5, 512)
    yield "stacked RNN", recurrent(nn.RNN, 128, 2), batch(32, 10, 128)
    yield "small recommender", recommender(500, 8), torch.randint(500, (64, 4))
    yield "large recommender", recommender(50_000, 64), torch.randint(50_000, (256, 4))
