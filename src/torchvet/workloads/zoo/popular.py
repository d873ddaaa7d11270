"""Three popular models at their real size, in plain torch, so that the default bench needs no other package."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# The keys and values of each layer.
Cache = list[tuple[Tensor, Tensor]]


def _convolution(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False), nn.BatchNorm2d(outputs))


class _Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.main = nn.Sequential(
            _convolution(inputs, outputs, 3, stride), nn.ReLU(), _convolution(outputs, outputs, 3)
        )
        self.skip = _convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, features: Tensor) -> Tensor:
        return functional.relu(self.main(features) + self.skip(features))


def resnet18() -> nn.Module:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = _convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *map(_Residual, widths, widths[1:]), *head)


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.merge = (
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width)),
            nn.Linear(width, width),
        )
        layers = nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        self.feed_forward = nn.Sequential(*layers)

    def forward(self, hidden: Tensor, past: Cache, is_causal: bool) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        rows, length, width = hidden.shape
        query, key, value = (
            one.view(rows, length, 12, -1).transpose(1, 2) for one in self.project(hidden).split(width, 2)
        )
        for keys, values in past:
            key, value = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=is_causal and not past)
        hidden = hidden + self.merge(attended.transpose(1, 2).reshape(rows, length, width))
        return hidden + self.feed_forward(hidden), (key, value)


class _Stack(nn.Module):
    """Six layers of twelve heads."""

    def __init__(self, vocabulary: int, width: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(512, width)
        self.blocks, self.norm = nn.ModuleList(_Block(width) for _ in range(6)), nn.LayerNorm(width)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.02)

    def states(self, tokens: Tensor, past: Cache, *, is_causal: bool) -> tuple[Tensor, Cache]:
        start, cache = past[0][0].shape[2] if past else 0, []
        hidden = self.tokens(tokens) + self.positions(
            torch.arange(start, start + tokens.shape[1], device=tokens.device)
        )
        for number, block in enumerate(self.blocks):
            hidden, pair = block(hidden, past[number : number + 1], is_causal)
            cache.append(pair)
        return self.norm(hidden), cache


class MiniLM(_Stack):
    """An encoder that puts each text in one of two classes."""

    VOCABULARY = 30_522

    def __init__(self) -> None:
        super().__init__(self.VOCABULARY, 384)
        self.head = nn.Linear(384, 2)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.head(self.states(tokens, [], is_causal=False)[0].mean(1))
        return logits


class _Output(NamedTuple):
    logits: Tensor
    past_key_values: Cache


class DistilGpt2(_Stack):
    """It is called as the decoders of transformers are."""

    VOCABULARY = 50_257

    def __init__(self) -> None:
        super().__init__(self.VOCABULARY, 768)

    def forward(self, input_ids: Tensor, past_key_values: Cache | None = None, use_cache: bool = False) -> _Output:
        hidden, cache = self.states(input_ids, past_key_values or [], is_causal=True)
        return _Output(functional.linear(hidden, self.tokens.weight), cache if use_cache else [])
