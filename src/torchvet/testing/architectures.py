"""Miniatures of popular architectures, with the wiring that a plain stack of layers lacks."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.rnn import GRU  # a vendor may replace nn.GRU by a class that no longer runs on the CPU

from torchvet.workloads.models import CLASSES, Model, Recurrent


class Residual(nn.Module):
    """Skip connections added in place, a depthwise convolution, and a channel gate."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 8, 3, padding=1)
        depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False)
        self.block = nn.Sequential(depthwise, nn.BatchNorm2d(8), nn.SiLU(inplace=True), nn.Conv2d(8, 8, 1))
        self.gate = nn.Linear(8, 8)
        self.head = nn.Linear(8, CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        features = self.stem(images)
        branch = self.block(features)
        branch += features
        gated = branch * self.gate(branch.mean((2, 3))).sigmoid()[:, :, None, None]
        logits: Tensor = self.head(functional.silu(gated).mean((2, 3)))
        return logits


class UNet(nn.Module):
    """Down, up, and a concatenation across."""

    def __init__(self) -> None:
        super().__init__()
        self.inner = nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.GroupNorm(2, 8), nn.SiLU(), nn.Upsample(scale_factor=2)
        )
        self.head = nn.Conv2d(11, CLASSES, 3, padding=1)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(torch.cat([self.inner(images), images], 1)).mean((2, 3))
        return logits


class Decoder(nn.Module):
    """Causal attention on slices of one projection, and an embedding that is also the output layer."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(CLASSES, 16)
        self.positions = nn.Embedding(6, 16)
        self.norm = nn.LayerNorm(16)
        self.projection = nn.Linear(16, 48)
        self.feed_forward = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 32), nn.GELU("tanh"), nn.Linear(32, 16))

    def forward(self, tokens: Tensor) -> Tensor:
        batch, length = tokens.shape
        hidden = self.tokens(tokens) + self.positions(torch.arange(length, device=tokens.device))
        parts = self.projection(self.norm(hidden)).split(16, 2)
        query, key, value = (part.view(batch, length, 2, 8).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + attended.transpose(1, 2).reshape(batch, length, 16)
        hidden = hidden + self.feed_forward(hidden)
        return functional.linear(hidden.mean(1) / 8, self.tokens.weight)


def rectified() -> nn.Module:
    """ReLU and max pooling. Its inputs must come from `clear_of_kinks`."""
    features = [nn.Conv2d(2, 4, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*features, nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, CLASSES))


def clear_of_kinks(model: nn.Module, candidates: Tensor, count: int) -> Tensor:
    """The examples that stay farthest from a ReLU's zero, and from a tie in a 2 by 2 max pool."""
    margins = []

    def measure(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        if isinstance(layer, nn.ReLU):
            margins.append(inputs[0].abs().flatten(1).amin(1))
        elif isinstance(layer, nn.MaxPool2d):
            first, second = inputs[0].unfold(2, 2, 2).unfold(3, 2, 2).flatten(4).topk(2).values.unbind(-1)
            # A tie among a ReLU's zeros is harmless: no gradient passes either way.
            margins.append((first - second).masked_fill(first == 0, torch.inf).flatten(1).amin(1))

    twin = copy.deepcopy(model)
    for layer in twin.modules():
        layer.register_forward_pre_hook(measure)
    with torch.no_grad():
        twin(candidates)
    return candidates[torch.stack(margins).amin(0).topk(count).indices]


ARCHITECTURES = {
    "residual": Model(Residual, lambda size: torch.randn(size, 3, 6, 6), "convolution", depth=10),
    "unet": Model(UNet, lambda size: torch.randn(size, 3, 8, 8), "convolution", depth=6),
    "gru": Model(lambda: Recurrent(GRU), lambda size: torch.randn(size, 5, 12), "convolution", depth=12),
    "decoder": Model(Decoder, lambda size: torch.randint(CLASSES, (size, 6)), "matmul", depth=12),
}
