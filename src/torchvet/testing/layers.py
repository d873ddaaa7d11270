"""A small instance of nearly every layer and loss of torch.nn, and of the common functions beside them.

The sweeps hold one promise over all of these. Inputs are exact in float16 and bfloat16 and stay off every kink and
tie, so that each instance has one right gradient in any precision. Random layers are wrapped to give one answer.
"""

from __future__ import annotations

import math
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.rnn import GRU  # a vendor may replace nn.GRU by a class that no longer runs on the CPU
from torch.nn.utils import parametrizations

from torchvet.errors import OwnFault
from torchvet.oracle.assertions import Oracle
from torchvet.oracle.tolerance import Arithmetic
from torchvet.testing.subcases import Call, check_each, forward_and_backward, randomized

Layers = dict[str, Call]
CLASSES = 32
# bfloat16 has this many values of one spacing around zero.
_LEVELS = 256


class Called(nn.Module):
    """A layer, and the way to call it."""

    def __init__(self, layer: Any, call: Callable[..., Any]) -> None:
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, *inputs: Any) -> Any:
        return self.call(self.layer, *inputs)


class Inputs:
    """Makes a batch of examples of a shape. Those that require a gradient stand for an earlier layer's output."""

    def __init__(self, batch: int) -> None:
        self.batch = batch
        self.length = max(8, batch)

    def __call__(self, *shape: int, limit: float = 2) -> Tensor:
        """Odd multiples of `limit` / 256, between -`limit` and `limit`. Up to 256 in an example are all different."""
        count = math.prod(shape)
        levels = torch.rand(self.batch, max(count, _LEVELS)).argsort(1)[:, :count] % _LEVELS
        return ((2 * levels + 1 - _LEVELS) * (limit / _LEVELS)).reshape(self.batch, *shape).requires_grad_()

    def two(self, *shape: int) -> Tensor:
        """Two examples, for products that grow by `length`: some devices launch a kernel for each matrix of a batch."""
        return Inputs(2)(*shape)

    def positive(self, *shape: int) -> Tensor:
        """Between 1/4 and 1, and neither of them."""
        return (torch.randint(65, 255, (self.batch, *shape)) / 256).requires_grad_()

    def coarse(self, *shape: int) -> Tensor:
        """Multiples of 3/8: neither they nor their differences come near the margin of a hinge, which is 1."""
        return (torch.randint(-5, 6, (self.batch, *shape)) * 0.375).requires_grad_()

    def target(self, *shape: int) -> Tensor:
        """Never equal to an input."""
        return torch.randint(-8, 9, (self.batch, *shape)) / 4

    def labels(self, *shape: int, count: int = CLASSES) -> Tensor:
        return torch.randint(count, (self.batch, *shape))

    def signs(self, *shape: int) -> Tensor:
        return self.labels(*shape, count=2) * 2.0 - 1


def _named(*calls: Call) -> Layers:
    layers: Layers = {}
    for call in calls:
        if (name := f"{type(call[0]).__name__}({call[0].extra_repr()})") in layers:
            raise OwnFault(f"two layers are named {name}")
        layers[name] = call
    return layers


def _products(x: Inputs) -> Layers:
    return {
        **_named(
            (nn.Linear(16, 24), x(8, 16)),
            (nn.Linear(128, 96, bias=False), x(128)),
            (nn.Bilinear(8, 6, 8), x.two(2, 8), x.two(2, 6)),
        ),
        "weight_norm": (parametrizations.weight_norm(nn.Linear(16, 16)), x(8, 16)),
        "spectral_norm": (parametrizations.spectral_norm(nn.Linear(16, 16)), x(8, 16)),
        "matmul": (torch.matmul, x.two(2, x.length, 32), x.two(1, 32, 24)),
        "matmul with a vector": (lambda left, right: left @ right[0], x.two(x.length, 64), x.two(64)),
        "baddbmm": (partial(torch.baddbmm, beta=0.5, alpha=0.25), x.two(1, 64), x.two(x.length, 64), x.two(64, 64)),
        "einsum": (partial(torch.einsum, "bhid,bhjd->bhij"), x.two(2, x.length, 32), x.two(2, 24, 32)),
        "cdist": (torch.cdist, x.two(x.length, 64), x.two(12, 64)),
    }


def _convolution(x: Inputs) -> Layers:
    line, image, volume = (4, 32), (4, 7, 6), (4, 3, 4, 4)
    return _named(
        (nn.Conv1d(4, 8, 5, stride=2, padding=2), x(*line)),
        (nn.Conv1d(4, 4, 4, padding=3, groups=4), x(*line)),
        (nn.Conv2d(4, 8, 3, padding=1), x(*image)),
        (nn.Conv2d(4, 8, 1, bias=False), x(*image)),
        (nn.Conv2d(4, 8, 3, padding="same", dilation=2, groups=2), x(*image)),
        (nn.Conv2d(4, 4, 3, padding=1, groups=4, padding_mode="reflect"), x(*image)),
        (nn.Conv3d(4, 8, 2), x(*volume)),
        (nn.ConvTranspose1d(4, 4, 4, stride=2, padding=1), x(*line)),
        (nn.ConvTranspose2d(4, 4, 3, stride=2, padding=1, output_padding=1), x(*image)),
        (nn.ConvTranspose3d(4, 4, 2, stride=(1, 2, 1)), x(*volume)),
    )


def _unpool(unpool: nn.Module, values: Tensor) -> Any:
    pool: Callable[..., Any] = getattr(functional, f"max_pool{values.dim() - 2}d")
    return unpool(*pool(values, 2, return_indices=True))


def _fractional(pool: Any, values: Tensor) -> Any:
    pool._random_samples = values.new_full((*values.shape[:2], values.dim() - 2), 0.25)
    pooled = pool(values)
    pool._random_samples = None
    return pooled


def _pooling(x: Inputs) -> Layers:
    line, image, volume = (8, 32), (4, 8, 8), (4, 4, 4, 4)
    return {
        **_named(
            (nn.MaxPool1d(3, 2), x(*line)),
            (nn.MaxPool2d(2), x(*image)),
            (nn.MaxPool2d(3, 2, 1), x(*image)),
            (nn.MaxPool3d(2, (1, 2, 1)), x(*volume)),
            (nn.AvgPool1d(3, 2), x(*line)),
            (nn.AvgPool2d(3, 2, 1), x(*image)),
            (nn.AvgPool3d(2, (1, 2, 1)), x(*volume)),
            (nn.AdaptiveMaxPool1d(8), x(*line)),
            (nn.AdaptiveMaxPool2d(4), x(*image)),
            (nn.AdaptiveMaxPool3d(2), x(*volume)),
            (nn.AdaptiveAvgPool1d(8), x(*line)),
            (nn.AdaptiveAvgPool2d(4), x(*image)),
            (nn.AdaptiveAvgPool2d(1), x(*image)),
            (nn.AdaptiveAvgPool3d(2), x(*volume)),
            (nn.LPPool1d(2, 2), x(*line)),
            (nn.LPPool2d(2, 2), x(*image)),
            (nn.LPPool3d(2, 2), x(*volume)),
        ),
        "MaxUnpool1d": (Called(nn.MaxUnpool1d(2), _unpool), x(*line)),
        "MaxUnpool2d": (Called(nn.MaxUnpool2d(2), _unpool), x(*image)),
        "MaxUnpool3d": (Called(nn.MaxUnpool3d(2), _unpool), x(*volume)),
        "FractionalMaxPool2d": (Called(nn.FractionalMaxPool2d(2, 4), _fractional), x(*image)),
        "FractionalMaxPool3d": (Called(nn.FractionalMaxPool3d(2, 2), _fractional), x(*volume)),
    }


def _normalization(x: Inputs) -> Layers:
    line, image, volume = (8, 16), (8, 4, 5), (8, 2, 3, 3)
    layers: list[Call] = [
        (nn.BatchNorm1d(8), x(*line)),
        (nn.BatchNorm2d(8), x(*image)),
        (nn.BatchNorm3d(8), x(*volume)),
        (nn.InstanceNorm1d(8), x(*line)),
        (nn.InstanceNorm2d(8, affine=True, track_running_stats=True), x(*image)),
        (nn.InstanceNorm3d(8, affine=True), x(*volume)),
        (nn.GroupNorm(2, 8), x(*image)),
        (nn.LayerNorm(16), x(*line)),
        (nn.LayerNorm(16, elementwise_affine=False), x(*line)),
        (nn.RMSNorm(16, eps=1e-5), x(*line)),
        (nn.LocalResponseNorm(3, alpha=0.5), x(*image)),
    ]
    return {
        **_named(*((randomized(layer), values) for layer, values in layers)),
        "BatchNorm2d in eval mode": (randomized(nn.BatchNorm2d(8)).eval(), x(*image)),
        "normalize": (partial(functional.normalize, dim=-1), x(*line)),
    }


def _activation(x: Inputs) -> Layers:
    layers: list[nn.Module] = [nn.ReLU(), nn.LeakyReLU(0.2), nn.ReLU6(), nn.RReLU(0.25, 0.25), nn.Threshold(0.5, -1)]
    layers += [nn.ELU(), nn.CELU(0.5), nn.SELU(), nn.GELU(), nn.GELU("tanh"), nn.SiLU(), nn.Mish(), nn.GLU()]
    layers += [nn.Sigmoid(), nn.LogSigmoid(), nn.Tanh(), nn.Softplus(), nn.Softsign(), nn.Tanhshrink()]
    layers += [nn.Hardtanh(), nn.Hardsigmoid(), nn.Hardswish(), nn.Hardshrink(), nn.Softshrink()]
    layers += [nn.Softmax(-1), nn.Softmin(1), nn.LogSoftmax(-1), nn.Softmax2d(), randomized(nn.PReLU(8))]
    in_place = [nn.ReLU(True), nn.LeakyReLU(0.2, True), nn.ReLU6(True), nn.SiLU(True), nn.Hardswish(True)]
    return {
        **_named(*((layer, x(8, 2, 8, limit=8 if isinstance(layer, nn.ReLU6) else 4)) for layer in layers)),
        **{repr(layer): (Called(layer, lambda act, values: act(values.clone())), x(128)) for layer in in_place},
    }


def _refilled(dropout: Any, values: Tensor) -> Tensor:
    """The positive inputs that were dropped are put back, as they would have come out."""
    slope, shift = 1 / (1 - dropout.p), 0.0
    if isinstance(dropout, nn.AlphaDropout | nn.FeatureAlphaDropout):
        saturation = 1.7580993408473766  # SELU's
        slope = ((1 + dropout.p * saturation**2) * (1 - dropout.p)) ** -0.5
        shift = slope * saturation * dropout.p
    output = dropout(values)
    return torch.where(output > 0, output, values * slope + shift)


def _dropout(x: Inputs) -> Layers:
    shapes = {
        nn.Dropout: (128,),
        nn.Dropout1d: (8, 16),
        nn.Dropout2d: (8, 4, 4),
        nn.Dropout3d: (8, 2, 2, 4),
        nn.AlphaDropout: (128,),
        nn.FeatureAlphaDropout: (8, 4, 4),
    }
    return {kind.__name__: (Called(kind(0.25), _refilled), x.positive(*shape)) for kind, shape in shapes.items()}


def _from_state(layer: nn.Module, inputs: Tensor, *state: Tensor) -> Any:
    return layer(inputs, state if len(state) > 1 else state[0])


def _recurrent(x: Inputs) -> Layers:
    return {
        **_named(
            (nn.RNN(32, 16, batch_first=True), x(3, 32)),
            (GRU(32, 16, batch_first=True), x(3, 32)),
            (nn.LSTM(32, 16, batch_first=True), x(3, 32)),
            (nn.LSTM(32, 8, 2, batch_first=True, bidirectional=True), x(2, 32)),
        ),
        "RNNCell": (Called(nn.RNNCell(32, 16), _from_state), x(32), x(16)),
        "GRUCell": (Called(nn.GRUCell(32, 16), _from_state), x(32), x(16)),
        "LSTMCell": (Called(nn.LSTMCell(32, 16), _from_state), x(32), x(16), x(16)),
    }


def _attention(x: Inputs) -> Layers:
    attend = functional.scaled_dot_product_attention
    options: dict[str, Any] = {"dim_feedforward": 16, "dropout": 0.0, "activation": "gelu", "batch_first": True}

    def heads() -> tuple[Tensor, ...]:
        return tuple(x.two(2, x.length, 32) for _ in range(3))

    def tokens() -> Tensor:
        return x.two(x.length, 32)

    hidden = torch.rand(2, x.length) < 0.3
    hidden[:, 0] = False  # what a row with nothing to see gives depends on the version of torch
    multi_head = nn.MultiheadAttention(32, 2, batch_first=True)
    return {
        "attention": (attend, *heads()),
        "causal attention": (partial(attend, is_causal=True), *heads()),
        "attention with a mask": (attend, *heads(), ~hidden[:, None, None]),
        "attention with a bias": (attend, *heads(), Inputs(2).target(2, x.length, x.length)),
        "MultiheadAttention": (multi_head, tokens(), tokens(), tokens(), hidden),
        "TransformerEncoderLayer": (nn.TransformerEncoderLayer(32, 2, norm_first=True, **options), tokens()),
        "TransformerDecoderLayer": (nn.TransformerDecoderLayer(32, 2, **options), tokens(), tokens()),
    }


def _lookup(x: Inputs) -> Layers:
    def pick(values: Tensor, index: Tensor) -> Tensor:
        return values[:, index[0]]

    return {
        **_named(
            (nn.Embedding(CLASSES, 16), x.labels(8)),
            (nn.Embedding(CLASSES, 16, padding_idx=1), x.labels(8)),
            *((nn.EmbeddingBag(CLASSES, 64, mode=mode), x.labels(4)) for mode in ("sum", "mean", "max")),
        ),
        "indexing": (pick, x(CLASSES, 8), x.labels(16)),
        "index_select": (lambda values, index: values.index_select(1, index[0]), x(CLASSES, 8), x.labels(16)),
        "gather": (lambda values, index: values.gather(2, index), x(8, CLASSES), x.labels(8, 16)),
        "scatter_add": (lambda base, *rest: base.scatter_add(2, *rest), x(4, CLASSES), x.labels(4, 16), x(4, 16)),
        "index_add": (lambda base, index, rows: base.index_add(1, index[0], rows), x(CLASSES, 4), x.labels(8), x(8, 4)),
        "masked_fill": (lambda values, mask: values.masked_fill(mask, -2.0), x(128), x.signs(128) > 0),
        "where": (torch.where, x.signs(128) > 0, x(128), x.target(128)),
    }


def _resampling(x: Inputs) -> Layers:
    line, image, volume = (4, 16), (4, 4, 5), (2, 3, 3, 4)
    # Each point lies well inside a cell, and the grid takes no gradient, which would have a kink at each edge.
    grid = (x.labels(6, 6, 2, count=6) - 2.5) / 4
    return {
        **_named(
            (nn.Upsample(scale_factor=2), x(*line)),
            (nn.Upsample(scale_factor=2, mode="linear"), x(*line)),
            (nn.Upsample((8, 10)), x(*image)),
            (nn.Upsample(scale_factor=2, mode="nearest-exact"), x(*image)),
            (nn.Upsample(scale_factor=2, mode="bilinear"), x(*image)),
            (nn.Upsample(scale_factor=2, mode="bicubic"), x(*image)),
            (nn.Upsample((3, 6, 8)), x(*volume)),
            (nn.Upsample((3, 6, 8), mode="trilinear"), x(*volume)),
            (nn.UpsamplingNearest2d(scale_factor=2), x(*image)),
            (nn.UpsamplingBilinear2d((7, 9)), x(*image)),
            (nn.PixelShuffle(2), x(8, 4, 4)),
            (nn.PixelUnshuffle(2), x(4, 4, 8)),
            (nn.Unfold(2), x(*image)),
            (nn.Fold((4, 5), 2), x(16, 12)),
        ),
        "grid_sample": (partial(functional.grid_sample, align_corners=False), x(4, 4, 4), grid),
    }


def _padding(x: Inputs) -> Layers:
    kinds = ("Zero", "Constant", "Reflection", "Replication", "Circular")
    shapes = {1: (4, 24), 2: (4, 4, 5), 3: (2, 3, 3, 4)}

    def pad(kind: str, dimensions: int) -> Any:
        return getattr(nn, f"{kind}Pad{dimensions}d")(
            (1, 2, 0, 1, 1, 0)[: 2 * dimensions], *[0.5][: kind == "Constant"]
        )

    return _named(*((pad(kind, dimensions), x(*shape)) for kind in kinds for dimensions, shape in shapes.items()))


def _tensor_functions(x: Inputs) -> Layers:
    functions: dict[str, Callable[[Tensor], Any]] = {
        "sum": lambda values: values.sum(1),
        "mean": lambda values: values.mean(-1),
        "var": lambda values: values.var(-1),
        "norm": lambda values: values.norm(dim=-1),
        "logsumexp": lambda values: values.logsumexp(-1),
        "cumsum": lambda values: values.cumsum(1),
        "max": lambda values: values.max(-1).values,
        "topk": lambda values: values.topk(3).values,
        "sort": lambda values: values.sort().values,
        "clamp": lambda values: values.clamp(-1, 1),
        "exp": torch.exp,
        "sin and cos": lambda values: (values.sin(), values.cos()),
        "erf": torch.erf,
        "pow": lambda values: values**3,
        "triu": torch.triu,
        "roll": lambda values: values.roll((1, -2), (1, 2)),
        "flip": lambda values: values.flip(-1),
        "repeat": lambda values: values.repeat(1, 2, 1),
        "repeat_interleave": lambda values: values.repeat_interleave(2, 1),
        "transpose": lambda values: values.transpose(1, 2).contiguous(),
    }
    # A reduced tensor may meet a float32 one, as in a residual connection.
    pairs: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
        "add": torch.add,
        "mul": torch.mul,
        "cat": lambda *parts: torch.cat(parts, -1),
        "stack": lambda *parts: torch.stack(parts, 1),
        "maximum": torch.maximum,
    }
    return {
        **_named((nn.Identity(), x(128)), (nn.Flatten(), x(8, 16)), (nn.Unflatten(1, (8, 16)), x(128))),
        **{name: (function, x(8, 16)) for name, function in functions.items()},
        **{name: (function, x(8, 16), x.target(8, 16)) for name, function in pairs.items()},
        **{function.__name__: (function, x.positive(128)) for function in (torch.log, torch.sqrt, torch.rsqrt)},
        "div": (torch.div, x(128), x.positive(128)),
    }


def _ctc(loss: nn.Module, logits: Tensor, targets: Tensor) -> Any:
    batch, steps, _ = logits.shape
    return loss(logits.log_softmax(2).transpose(0, 1), targets + 1, (steps,) * batch, (targets.shape[1],) * batch)


def _of_logarithms(loss: nn.Module, logits: Tensor, target: Tensor) -> Any:
    return loss(logits.log_softmax(1), target)


def _losses(x: Inputs) -> Layers:
    weight, width = torch.rand(CLASSES) + 0.5, 128

    def chances() -> Tensor:
        return x.target(width).softmax(1)

    def bits() -> Tensor:
        return x.labels(width, count=2).float()

    several = functional.pad(torch.rand(x.batch, CLASSES).argsort(1)[:, :3], (0, CLASSES - 3), value=-1)
    return {
        **_named(
            *((loss(), x(width), x.target(width)) for loss in (nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss)),
            (nn.CrossEntropyLoss(), x(width), x.labels(count=width)),
            (nn.NLLLoss(reduction="none"), x(width), x.labels(count=width)),
            (nn.BCELoss(), x.positive(width), bits()),
            (nn.BCEWithLogitsLoss(pos_weight=torch.rand(width) + 1), x(width), bits()),
            (nn.PoissonNLLLoss(reduction="none"), x(width), bits()),
            (nn.GaussianNLLLoss(), x(width), x.target(width), x.positive(width)),
            (nn.SoftMarginLoss(), x(width), x.signs(width)),
            (nn.MultiLabelSoftMarginLoss(), x(width), bits()),
            (nn.HingeEmbeddingLoss(reduction="none"), x.coarse(width), x.signs(width)),
            (nn.MarginRankingLoss(1.0), x.coarse(width), x.coarse(width), x.signs(width)),
            (nn.MultiMarginLoss(), x.coarse(CLASSES), x.labels()),
            (nn.MultiLabelMarginLoss(), x.coarse(CLASSES), several),
            # Every example violates these margins, and so stays off the hinge.
            (nn.CosineEmbeddingLoss(-0.9), x(width), x(width), x.signs()),
            (nn.TripletMarginLoss(20.0), x(width), x(width), x(width)),
            (nn.TripletMarginWithDistanceLoss(margin=20.0), x(width), x(width), x(width)),
            (nn.CosineSimilarity(2), x(8, 16), x(8, 16)),
            (nn.PairwiseDistance(), x(8, 16), x(8, 16)),
        ),
        "CrossEntropyLoss for each pixel": (nn.CrossEntropyLoss(weight), x(CLASSES, 2, 2), x.labels(2, 2)),
        "CrossEntropyLoss, smoothed": (nn.CrossEntropyLoss(weight, label_smoothing=0.1), x(CLASSES), x.labels()),
        "CrossEntropyLoss of probabilities": (nn.CrossEntropyLoss(), x(width), chances()),
        "KLDivLoss": (Called(nn.KLDivLoss(reduction="batchmean"), _of_logarithms), x(width), chances()),
        "CTCLoss": (Called(nn.CTCLoss(), _ctc), x(8, 16), x.labels(3, count=15)),
    }


# Each group, with its heaviest arithmetic and the depth of its deepest member.
GROUPS: dict[str, tuple[Callable[[Inputs], Layers], Arithmetic | None, int]] = {
    "products": (_products, "matmul", 4),
    "convolution": (_convolution, "convolution", 4),
    "pooling": (_pooling, None, 4),
    "normalization": (_normalization, None, 4),
    "activation": (_activation, None, 16),  # a gradient may come from the rounded output, as in 1 - tanh^2
    "dropout": (_dropout, None, 4),
    "recurrent": (_recurrent, "convolution", 12),
    "attention": (_attention, "matmul", 16),
    "lookup": (_lookup, None, 4),
    "resampling": (_resampling, "matmul", 4),  # some devices interpolate by a matrix product
    "padding": (_padding, None, 4),
    "functions": (_tensor_functions, None, 4),
    "losses": (_losses, None, 8),
}
for_each_group = pytest.mark.parametrize("group", GROUPS)


def layers_of(group: str, batch: int = 3) -> Layers:
    """By name: a module or function, and its inputs. All are on the CPU."""
    return GROUPS[group][0](Inputs(batch))


def both_passes(layers: Mapping[str, Call]) -> dict[str, Any]:
    return {name: forward_and_backward(*call) for name, call in layers.items()}


def compare_layers(oracle: Oracle, group: str, layers: Layers, compute: Any = both_passes, **options: Any) -> None:
    """`Oracle.compare` for some layers of a group."""
    _, uses, depth = GROUPS[group]
    oracle.compare(compute, layers, uses=uses, depth=depth, synchronize=True, **options)


def check_together(layers: Layers, together: Callable[[Layers], object], alone: Callable[[Layers], object]) -> None:
    """Check all layers in one go, which is cheap. If that goes wrong, check each alone, to name all that do."""
    try:
        together(layers)
    except OwnFault:
        raise
    except Exception as error:
        # Drop the failed tensors, or a device that builds graphs would meet the same error with the next layer.
        traceback.clear_frames(error.__traceback__)
        check_each({name: {name: call} for name, call in layers.items()}, alone)
        raise
