"""Steps that a check and its script share. Their source is pasted into scripts, so they use torch alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# Of a random operator on the device.
DRAWS = 32


def transposed(values: Tensor, device: Any) -> tuple[Tensor, None]:
    """Dense, but in another order: by columns, or with channels last."""
    dim = 1 if values.dim() > 2 else 0
    return values.movedim(dim, -1).contiguous().to(device).movedim(-1, dim), None


def strided(values: Tensor, device: Any) -> tuple[Tensor, Tensor]:
    """Every other element of a buffer; and the elements in between."""
    buffer = torch.stack([values, filler(values)], -1).flatten(-2).to(device)
    return buffer[..., ::2], buffer[..., 1::2]


def offset(values: Tensor, device: Any) -> tuple[Tensor, Tensor]:
    """The second half of a buffer; and the first."""
    if values.dim() == 0:
        buffer = torch.stack([filler(values), values]).to(device)
        return buffer[1], buffer[0]
    buffer = torch.cat([filler(values), values]).to(device)
    return buffer[len(values) :], buffer[: len(values)]


def filler(values: Tensor) -> Tensor:
    # Zero is a valid index, so that a kernel which reads the wrong ones survives.
    return torch.full_like(values, 7 if values.is_floating_point() else 0)


def whole_numbers(shape: Sequence[int], dtype: torch.dtype, seed: int) -> Tensor:
    """From -3 to 3, without 0: their sums and products are exact in any order, and each term counts."""
    drawn = torch.randint(-3, 3, tuple(shape), generator=torch.Generator().manual_seed(seed))
    drawn += drawn >= 0
    return drawn > 0 if dtype == torch.bool else (drawn if dtype.is_signed else drawn.abs()).to(dtype)


def leaves(result: Any) -> list[Any]:
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in leaves(part)]
    return [] if result is None else [result]


def fetch(value: Any) -> Tensor:
    """On the CPU, and dense."""
    if not isinstance(value, torch.Tensor):
        return torch.tensor(value, dtype={float: torch.float64, complex: torch.complex128}.get(type(value)))
    copy = value.cpu()
    return copy if copy.layout == torch.strided else copy.to_dense()


def gradients(outputs: Sequence[Any], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The outputs' own gradients vary, since ones hide most mistakes. Every dtype holds them exactly."""
    ends = [end for end in outputs if isinstance(end, torch.Tensor) and end.requires_grad]
    ends = [end if end.layout == torch.strided else end.to_dense() for end in ends]
    weights = []
    for place, end in enumerate(ends):
        steps = (torch.arange(end.numel()) * 7 + place * 3) % 17
        weight = (steps * 2 - 15).reshape(end.shape) / 16
        weights.append((weight * (1 - 0.5j) if end.is_complex() else weight).to(end.dtype).to(end.device))
    return torch.autograd.grad(ends, inputs, weights, allow_unused=True, materialize_grads=True)


def compare_draws(actual: Sequence[Tensor], expected: Sequence[Tensor], rounding: float) -> str:
    """What sets the device's draws apart from the CPU's, if anything does. The CPU makes twice as many.

    Half of the CPU's give each element's quantiles. A draw is scored by the share of its elements below each,
    and the scores of the two sides are compared: so elements need not be independent, nor alike.
    """
    ours, theirs = (torch.stack(list(draws)) for draws in (actual, expected))
    if ours.is_complex():
        ours, theirs = (torch.view_as_real(draws.to(torch.complex128)) for draws in (ours, theirs))
    ours, theirs = (draws.double().flatten().view(len(draws), -1).nan_to_num(1e300) for draws in (ours, theirs))
    pilot, theirs = theirs[len(ours) :].sort(0).values, theirs[: len(ours)]
    slack = rounding * (pilot.abs() + pilot.abs().median() + 0.25)
    varies = ((theirs[1:] - theirs[:-1]).abs() > slack[0] + slack[-1]).any(1)
    if varies.float().mean() > 0.75 and bool((ours == ours[0]).all()):
        return "is the same in every draw"
    for rank in (0, *range(len(pilot) // 8, len(pilot), len(pilot) // 8), len(pilot) - 1):
        for bound in (pilot[rank] - slack[rank], pilot[rank] + slack[rank]):
            got, wanted = ((draws <= bound).double().mean(1) for draws in (ours, theirs))
            noise = ((got.var() + wanted.var()) / len(got)).sqrt()
            if (got.mean() - wanted.mean()).abs() > 7.5 * noise + 0.02:
                return (
                    f"has another distribution: {got.mean():.0%} of its values are below the CPU's "
                    f"{(rank + 0.5) / len(pilot):.0%} quantile, as against {wanted.mean():.0%} of the CPU's"
                )
    return ""
