"""The calls that are timed for the cost model: one or more for each family, from tiny to large."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

Shape = tuple[int, ...]
# Elements of a tensor at each level. The last is for devices that the others do not keep busy.
_ELEMENTS = (2**10, 2**17, 2**21, 2**24)


class Sample(NamedTuple):
    kind: str
    compute: Callable[..., Any]
    # For each level, the shapes of the inputs.
    shapes: Sequence[Sequence[Shape]]
    # The places of those that hold indices, which are below 16.
    indices: tuple[int, ...] = ()


def _rows(count: int = 1) -> list[list[Shape]]:
    return [[(size // min(size // 16, 512), min(size // 16, 512))] * count for size in _ELEMENTS]


def _images(*more: Callable[[int], Shape]) -> list[list[Shape]]:
    sizes = (2, 8, 8), (4, 32, 32), (8, 64, 64), (32, 128, 64)
    return [[(rows, width, side, side), *(one(width) for one in more)] for rows, width, side in sizes]


def _linear(*sizes: Shape) -> Sample:
    return Sample("product", functional.linear, [[(rows, ins), (outs, ins), (outs,)] for rows, ins, outs in sizes])


def _convolution(window: int, *sizes: Shape) -> Sample:
    shapes = [[(rows, ins, side, side), (outs, ins, window, window)] for rows, ins, outs, side in sizes]
    return Sample("convolution", lambda x, weight: functional.conv2d(x, weight, padding=window // 2), shapes)


def _recurrent(name: str, gates: int) -> Sample:
    def compute(sequence: Tensor, *weights: Tensor) -> Any:
        zeros = sequence.new_zeros(1, *sequence.shape[1:])
        state = (zeros, zeros) if name == "lstm" else zeros
        return getattr(torch, name)(sequence, state, weights, True, 1, 0.0, sequence.requires_grad, False, False)[0]

    sizes = (4, 16), (32, 128), (64, 384), (256, 1024)
    shapes = [[(4, rows, n), *[(gates * n, n)] * 2, *[(gates * n,)] * 2] for rows, n in sizes]
    return Sample(name, compute, shapes)


def _chain(step: Callable[[Tensor, Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    def compute(first: Tensor) -> Tensor:
        values = first
        for _ in range(4):
            values = step(values, first)
        return values

    return compute


def _batch_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.batch_norm(x, weight.detach().abs(), bias.detach().abs(), weight, bias, x.requires_grad)


def _per_channel(width: int) -> Shape:
    return (width,)


_HEADS = (2, 2, 16, 16), (4, 8, 64, 64), (4, 8, 256, 64), (16, 16, 512, 64)
# Those that take most of a model's time come first, since the budget may end a level.
SAMPLES = {
    "square": _linear((16, 32, 32), (128, 256, 256), (512, 768, 1024), (2048, 2048, 4096)),
    "thin": _linear((2, 96, 96), (4, 512, 512), (4, 1024, 4096), (8, 4096, 8192)),
    "tall": _linear((256, 16, 16), (2048, 48, 64), (16384, 64, 128), (131072, 128, 128)),
    "deep": _convolution(3, (1, 8, 8, 4), (2, 64, 64, 14), (4, 256, 256, 14), (32, 256, 256, 28)),
    "wide": _convolution(3, (2, 3, 8, 16), (4, 16, 16, 48), (8, 32, 32, 80), (32, 64, 64, 112)),
    "pointwise": _convolution(1, (2, 8, 24, 8), (4, 48, 144, 20), (8, 96, 384, 28), (32, 256, 512, 28)),
    "arithmetic": Sample("arithmetic", torch.mul, _rows(2)),
    "function": Sample("function", functional.gelu, _rows()),
    "chained_arithmetic": Sample("chained_arithmetic", _chain(lambda x, first: x * first + 0.5), _rows()),
    "chained_function": Sample("chained_function", _chain(lambda x, _: x.tanh().sigmoid()), _rows()),
    "attention": Sample("attention", functional.scaled_dot_product_attention, [[one] * 3 for one in _HEADS]),
    "batched_product": Sample("batched_product", torch.bmm, [[(a * b, n, d), (a * b, d, n)] for a, b, n, d in _HEADS]),
    "view": Sample("view", lambda x: x.view(-1, 4, 4).transpose(0, 1), _rows()[:1]),
    "copy": Sample("copy", lambda x: x.view(4, -1, 4, x.shape[1] // 4).transpose(1, 2).contiguous(), _rows()),
    "reduction": Sample("reduction", lambda x: x.mean(-1), _rows()),
    "softmax": Sample("softmax", lambda x: x.softmax(-1), _rows()),
    "layer_norm": Sample(
        "layer_norm",
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        [[shape, shape[1:], shape[1:]] for [shape] in _rows()],
    ),
    "batch_norm": Sample("batch_norm", _batch_norm, _images(_per_channel, _per_channel)),
    "group_norm": Sample(
        "group_norm", lambda x, *affine: functional.group_norm(x, 4, *affine), _images(_per_channel, _per_channel)
    ),
    "depthwise": Sample(
        "depthwise",
        lambda x, weight: functional.conv2d(x, weight, padding=1, groups=len(weight)),
        _images(lambda width: (width, 1, 3, 3)),
    ),
    "max_pooling": Sample("max_pooling", lambda x: functional.max_pool2d(x, 2), _images()),
    "resampling": Sample("resampling", lambda x: functional.avg_pool2d(x, 2), _images()),
    "dropout": Sample("dropout", lambda x: functional.dropout(x, 0.1), _rows()),
    "embedding": Sample("embedding", functional.embedding, [[(shape[0] // 4,), shape] for [shape] in _rows()], (0,)),
    "indexing": Sample(
        "indexing", lambda x, at: x.gather(1, at), [[shape, (shape[0], 4)] for [shape] in _rows()], (1,)
    ),
    "lstm": _recurrent("lstm", 4),
    "gru": _recurrent("gru", 3),
}
# A step with one tiny call, which shows what each step costs by itself.
SAMPLES["step"] = Sample("step", torch.neg, _rows()[:1])
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adam": lambda weights: torch.optim.Adam(weights, lr=1e-5),
    "momentum": lambda weights: torch.optim.SGD(weights, lr=1e-5, momentum=0.9),
    "sgd": lambda weights: torch.optim.SGD(weights, lr=1e-5),
}
TRANSFERS = ("upload", "download")
SAMPLES |= {name: Sample(name, torch.clone, _rows()) for name in (*OPTIMIZERS, *TRANSFERS)}
