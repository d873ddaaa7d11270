"""Lines that people write around their layers, in ordinary torch. Their calls are recorded on the CPU, and replayed.

OpInfo has most of these operators at level standard only in float32 and on tiny tensors, and lacks the others.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributions, nn, optim
from torch.nn import functional
from torch.nn.modules import rnn  # a vendor may replace nn.GRU by a class that no longer runs on the CPU
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from torchvet.calls.call import CPU
from torchvet.calls.description import CallSpec
from torchvet.calls.facts import facts_of
from torchvet.calls.recorder import Recorder

# A group makes its inputs, and returns the function whose calls count.
Lines = Callable[[], Any]
# Past 16 bits, as the pixels, rays or points of a batch are.
_ROWS = 65_539


def _laid_out(values: Callable[[tuple[int, ...]], Tensor], lines: Callable[[Tensor, Tensor], Any]) -> Lines:
    """On many rows, and on a small volume that is not contiguous."""
    pairs = [
        (values((_ROWS, 4)), values((_ROWS, 4))),
        (values((3, 2, 2, 4, 3)).mT, values((3, 2, 2, 3, 4))),
    ]
    return lambda: [lines(*pair) for pair in pairs]


def _leaf(shape: tuple[int, ...]) -> Tensor:
    return torch.randn(shape, requires_grad=True)


def _reshaping(x: Tensor, y: Tensor) -> Any:
    last = x.dim() - 1
    return (
        (x.permute(last, *range(last)), x.transpose(0, 1), x.movedim(0, -1), x.mT.contiguous(), x.reshape_as(y)),
        (y.view(len(y), -1), y.view_as(x), x.flatten(0, 1), x.unflatten(-1, (2, 2)), x[:, :1].squeeze(1)),
        (x.split([1, 3], -1), x.split(2, -1), x.chunk(2, -1), x.unbind(-1), x.narrow(-1, 1, 2), x.tensor_split(2, -1)),
        (x[..., :1].expand_as(y), x[..., :1].expand(y.shape), torch.broadcast_tensors(x[..., :1], y), x.tile(2)),
        (x[..., 0], x[1:], x[..., [0, 2]], x.flip(-1), x.roll(1, -1), x.diff(dim=-1), functional.pad(x, (1, 0))),
        (torch.cat([x, y], -1), torch.hstack([x, y]), torch.vstack([x, y]), x.repeat_interleave(2, dim=-1)),
    )


def _windows() -> Lines:
    """Patches and shifted windows pass through six dimensions."""
    image = _leaf((2, 4, 6, 3))
    cut = [one.view(2, 2, 2, 3, 2, 3) for one in (image, image.detach())]
    return lambda: [
        (
            one.view(2, -1),
            one.transpose(2, 3).reshape(-1, 4, 3),
            one.permute(0, 1, 3, 2, 4, 5).contiguous(),
            one.mean(2),
        )
        for one in cut
    ]


def _arithmetic(x: Tensor, y: Tensor) -> Any:
    # Each of these meets every row, so its gradient is a long sum.
    row, number = y[0].detach().abs().add(1).requires_grad_(), torch.tensor(1.5, requires_grad=True)
    weight = torch.rand(4, requires_grad=True)
    return (
        (x + row, x - row, x * row, x / row, x * number, x / number, 1 - x, 2 / (x.abs() + 1), 2**x),
        (torch.where(x > 0, x, y), torch.where(x > 0, x, 0.0), x.clamp(min=0.1), x.clamp(max=0.1), x.lerp(y, 0.25)),
        (x.norm(dim=-1), x.norm(p=1, dim=-1, keepdim=True), x.norm(), torch.linalg.norm(x, dim=-1, keepdim=True)),
        (functional.normalize(x, dim=-1), functional.cosine_similarity(x, y, dim=-1), x.amin(-1, keepdim=True)),
        (torch.cross(x[..., :3], y[..., :3], dim=-1), torch.std_mean(x, -1), x.var(-1, unbiased=False)),
        (x.std(-1, unbiased=False, keepdim=True), functional.softmax(x, dim=-1), functional.log_softmax(x, dim=-1)),
        (functional.layer_norm(x, (4,), weight, weight + 1), functional.prelu(x.flatten(0, -2), weight[:1])),
        (functional.mse_loss(x, y), functional.l1_loss(x, y), functional.smooth_l1_loss(x, y)),
        (functional.poisson_nll_loss(x, y.detach().abs()), x.std(-1), x.var(-1), x.var(0, unbiased=False)),
        (x.clone(memory_format=torch.contiguous_format), x.detach().clamp_min(0), x.detach().argsort(-1)),
        (functional.binary_cross_entropy_with_logits(x, y.detach().sigmoid()), x.detach().argmax(-1), x.max(-1)),
        (torch.zeros_like(x), torch.ones_like(x), torch.full_like(x, 2), torch.empty_like(x), x.new_zeros(len(x))),
        (x.detach().long(), x.detach().int(), x.detach().bool(), x.isnan(), x.isfinite(), x.nan_to_num()),
    )


def _indices(x: Tensor, y: Tensor) -> Any:
    return (
        (x.float(), x.int(), x.bool(), x.clone(), x.neg(), x.abs(), x * 0.5, x / 2, 9 - x, x // 2, x % 3, x**2),
        (x >= 2, x < y, x.sum(-1, keepdim=True), x.sort(-1, True), x.argsort(-1), x.cumsum(-1), x.flip(-1)),
        (x == y, x != 0, x > y, x <= 2, x ^ y, x & 3, x | y, x >> 1, x.clamp(1, 5), x.clamp(min=1), x.clamp(max=5)),
        (torch.maximum(x, y), torch.minimum(x, y), torch.div(x, 2, rounding_mode="floor"), x.where(x > 2, y)),
        (x.div(2, rounding_mode="trunc"), x.masked_fill(x > 2, -100), x.sum().clamp(min=1), x.amin(-1), x.prod(-1)),
        (x.unique(), x.unique(return_inverse=True), x.unique(return_counts=True), functional.one_hot(x[..., 0], 8)),
        (x.mT, x.transpose(0, 1), x.permute(*reversed(range(x.dim()))), y.view(-1), y.view_as(x), x.unbind(-1)),
        (x[..., :1].expand_as(y), x.split(2, -1), torch.broadcast_tensors(x[..., :1], y), x.mT.contiguous()),
        (torch.zeros_like(x), torch.ones_like(x), torch.full_like(x, 2), torch.zeros_like(x, dtype=torch.float32)),
        (torch.empty_like(x, memory_format=torch.legacy_contiguous_format), x.new_zeros(3), x.new_ones(3)),
        (x.new_full((3,), 2), x.new_tensor([1, 2]), x.diff(dim=-1), functional.pad(x, (1, 0), value=-100)),
    )


def _masks(x: Tensor, y: Tensor) -> Any:
    return (
        (~x, x & y, x | y, x ^ y, x.logical_not(), x.logical_and(y), x.logical_or(y), x == y, x.float(), x.long()),
        (x.nonzero(), x.nonzero(as_tuple=True), torch.where(x), x.mT, x.transpose(0, 1), y.view(-1), x.mT.contiguous()),
        (x[..., :1].expand_as(y), x.permute(*reversed(range(x.dim()))), torch.zeros_like(x), torch.ones_like(x)),
        (x.any().logical_not(), x.new_zeros(3), torch.where(x, 1.0, 0.0), x * 2.0, x.sum(-1, keepdim=True)),
    )


def _factories() -> Lines:
    x, labels = torch.randn(8, 6), torch.randint(5, (8,))
    on: dict[str, Any] = {"device": CPU}
    dtypes = (torch.float32, torch.int64, torch.bool)
    return lambda: (
        [torch.tensor(one, **on) for one in (0.5, [0.5, 2.0], [1, 2], [True, False])],
        [(torch.tensor([0, 1], dtype=one, **on), torch.as_tensor([0, 1], dtype=one, **on)) for one in dtypes],
        [make((3, 4), dtype=one, **on) for make in (torch.zeros, torch.ones, torch.empty) for one in dtypes],
        [(torch.full((3,), 1, dtype=one, **on), torch.eye(3, dtype=one, **on)) for one in dtypes],
        [(torch.zeros_like(x, dtype=one), torch.ones_like(x, dtype=one), x.new_zeros(3, dtype=one)) for one in dtypes],
        [(torch.arange(7, dtype=one, **on), torch.arange(1, 9, 2, dtype=one, **on)) for one in dtypes[:2]],
        (torch.linspace(0, 1, 9, **on), torch.logspace(0, 2, 5, **on), torch.as_tensor([0.5], **on), x.new_tensor([2])),
        (torch.rand(64, **on), torch.randn(64, **on), torch.randint(9, (64,), **on), torch.randperm(64, **on)),
        (torch.rand(64, dtype=x.dtype, **on), torch.randn(64, dtype=x.dtype, **on), torch.randint_like(labels, 9)),
        (torch.triu_indices(4, 4, 1, **on), torch.tril_indices(4, 4, -1, **on), labels.diag()),
        [torch.zeros(4, 4, dtype=one, **on).fill_diagonal_(1) for one in dtypes],
        [torch.meshgrid(one, one[:3], indexing=order) for one in (x[0], labels) for order in ("ij", "xy")],
    )


def _long_draws() -> Lines:
    x = torch.rand(_ROWS)
    return lambda: (torch.randn_like(x), torch.rand_like(x), torch.bernoulli(x))


def _distributions() -> Lines:
    mean, scale, value = _leaf((16, 6)), torch.rand(16, 6).add(0.5).requires_grad_(), torch.rand(16, 6) * 0.8 + 0.1
    labels = torch.randint(6, (16,))

    def lines() -> Any:
        normal, choice = distributions.Normal(mean, scale), distributions.Categorical(logits=mean)
        shared = distributions.Normal(mean, scale[0])
        return (
            (normal.log_prob(value), normal.entropy(), normal.rsample(), normal.sample(), shared.log_prob(value)),
            (choice.log_prob(labels), choice.entropy(), distributions.kl_divergence(normal, shared)),
            distributions.Bernoulli(logits=mean).log_prob(value.round()),
            (distributions.Beta(scale, scale + 1).log_prob(value), distributions.Beta(scale, scale + 1).sample()),
            distributions.NegativeBinomial(scale, logits=mean).log_prob((value * 9).round()),
            (functional.gumbel_softmax(mean, tau=0.5), functional.gaussian_nll_loss(mean, value, scale)),
        )

    return lines


def _sequences() -> Lines:
    steps, lengths = _leaf((3, 5, 8)), torch.tensor([2, 5, 4])
    cells = rnn.RNNCell(8, 8), rnn.RNNCell(8, 8, nonlinearity="relu"), rnn.GRUCell(8, 8), rnn.LSTMCell(8, 8)
    layers = rnn.RNN(8, 8, 2, batch_first=True), rnn.RNN(8, 8, nonlinearity="relu", bidirectional=True)
    attention = nn.MultiheadAttention(8, 2, batch_first=True)
    padding, future = torch.arange(5) >= lengths[:, None], torch.ones(5, 5, dtype=torch.bool).triu(1)
    masks: list[dict[str, Any]] = [{}, {"key_padding_mask": padding}, {"attn_mask": future, "is_causal": True}]
    targets, counts = torch.randint(1, 8, (3, 2)), torch.tensor([1, 2, 2])

    def lines() -> Any:
        logits = steps.log_softmax(2).transpose(0, 1)
        return (
            [one(steps[:, 0]) for one in cells],
            [one(steps) for one in layers],
            [attention(steps, steps, steps, need_weights=wanted, **one) for one in masks for wanted in (False, True)],
            functional.ctc_loss(logits, targets, torch.tensor([5, 5, 4]), counts, zero_infinity=True),
        )

    return lines


def _packing() -> Lines:
    steps, lengths, layers = _leaf((3, 5, 8)), [2, 5, 4], (rnn.LSTM(8, 8), rnn.GRU(8, 8))

    def lines() -> Any:
        packed = pack_padded_sequence(steps, lengths, batch_first=True, enforce_sorted=False)
        return [pad_packed_sequence(one(packed)[0], batch_first=True) for one in layers]

    return lines


def _signals() -> Lines:
    wave, image, window = _leaf((2, 256)), _leaf((2, 3, 8, 8)), torch.hann_window(32)

    def lines() -> Any:
        spectrum = torch.stft(wave, 32, hop_length=8, win_length=32, window=window, return_complex=True)
        modes, long = torch.fft.rfft2(image, norm="ortho"), torch.fft.rfft(wave.detach().repeat(1, 257))
        torch.zeros_like(modes.detach())[..., :2] = modes.detach()[..., :2]
        return (
            (torch.hann_window(32, device=CPU), spectrum.abs(), spectrum.angle(), torch.view_as_real(spectrum)),
            (modes * modes, modes[..., :2], modes.conj(), torch.fft.irfft2(modes, s=(8, 8), norm="ortho"), long.abs()),
            (torch.istft(spectrum * spectrum.abs(), 32, hop_length=8, win_length=32, window=window, length=256),),
            (modes - modes[:1], modes + modes[:1], modes.real, modes.imag, torch.polar(image.abs(), image)),
            long * long,
            (torch.einsum("bixy,bixy->bxy", modes, modes), torch.fft.irfft(torch.fft.rfft(wave, n=512), n=512)),
        )

    return lines


def _geometry() -> Lines:
    # Far apart, since a short distance that is computed by a product keeps few digits.
    points, others = (torch.rand(2, count, 3).add(shift).requires_grad_() for count, shift in ((40, 1), (30, -2)))
    image, volume = _leaf((2, 3, 5, 6)), _leaf((2, 2, 3, 4, 5))
    turns = _leaf((2, 2, 3)), _leaf((2, 3, 4))
    # These points lie on no border between pixels, where the gradient jumps.
    grids = [torch.where(torch.rand(2, *[3] * rank, rank) < 0.5, -0.8137, 0.4291).requires_grad_() for rank in (2, 3)]
    return lambda: (
        (torch.cdist(points, others), torch.cdist(points, others, p=1), torch.outer(points[0, 0], others[0, 0])),
        [
            (
                functional.affine_grid(turn, list(inputs.shape), align_corners=corners),
                functional.grid_sample(inputs, grid, padding_mode="border", align_corners=corners),
            )
            for inputs, turn, grid in zip((image, volume), turns, grids, strict=True)
            for corners in (False, True)
        ],
    )


def _preparation() -> Lines:
    """What comes before and between layers: bytes of images, padded series, and batches of any length."""
    pixels = torch.randint(256, (4, 3, 80, 80), dtype=torch.uint8)
    series, norm = _leaf((2, 300, 3)).mT, nn.BatchNorm1d(3)
    tables = [_leaf((rows, 3)) for rows in (48, 128, 512, 2048, 8192, _ROWS)]
    images = [_leaf((2, 3, side, side)).detach() for side in (8, 16, 32, 64)]
    return lambda: (
        (pixels / 255, pixels.float(), pixels.permute(0, 2, 3, 1), pixels.flip(-1), pixels[:2], pixels > 127),
        [
            functional.pad(one, (2, 2), mode)
            for one in (series, series.detach(), series.contiguous())
            for mode in ("replicate", "reflect", "circular")
        ],
        [(norm(one), one.norm(dim=-1), one.std(0, unbiased=False)) for one in tables],
        [
            functional.batch_norm(one, torch.zeros(3), torch.ones(3), torch.rand(3), torch.rand(3), True)
            for one in images
        ],
    )


def _optimizers() -> Lines:
    kinds: list[Callable[..., optim.Optimizer]] = [optim.Adagrad, optim.Adadelta, optim.Adamax, optim.NAdam]
    kinds += [optim.RAdam, optim.AdamW, partial(optim.Adam, amsgrad=True, weight_decay=0.1)]
    kinds += [partial(optim.RMSprop, momentum=0.9, centered=True), partial(optim.SGD, momentum=0.9, nesterov=True)]
    weights = [_leaf((_ROWS, 2)), _leaf((2, 3, 2, 3, 3))]
    for one in weights:
        one.grad = torch.randn_like(one)
    normed = nn.utils.spectral_norm(nn.Linear(4, 3))
    return lambda: ([kind(weights, lr=0.1).step() for kind in kinds], normed(weights[1].new_ones(2, 4)))


def _with_itself() -> Lines:
    """A training loop clears its running loss by `total -= total`. A kernel may write its target before it reads it."""
    totals = [torch.rand(shape) + 1 for shape in ((), (5,), (3, 4))]
    return lambda: [
        (x.add_(x), x.add_(x, alpha=0.5), x.mul_(x), x.addcmul_(x, x), x.lerp_(x, 0.25), x.div_(x), x.sub_(x))
        for x in totals
    ]


GROUPS: dict[str, Callable[[], Lines]] = {
    "reshaping": partial(_laid_out, _leaf, _reshaping),
    "arithmetic": partial(_laid_out, _leaf, _arithmetic),
    "indices": partial(_laid_out, partial(torch.randint, 8), _indices),
    "masks": partial(_laid_out, lambda shape: torch.rand(shape) < 0.4, _masks),
    "windows": _windows,
    "factories": _factories,
    "long-draws": _long_draws,
    "distributions": _distributions,
    "sequences": _sequences,
    "packing": _packing,
    "signals": _signals,
    "geometry": _geometry,
    "preparation": _preparation,
    "optimizers": _optimizers,
    "with-itself": _with_itself,
}


def calls_of(group: str) -> list[CallSpec]:
    """One for each set of facts."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.default_generator.manual_seed(0)
        lines = GROUPS[group]()
        with Recorder(CPU) as recorder:
            lines()
    return list({facts_of(spec.make(None)): spec for spec in recorder.calls}.values())
