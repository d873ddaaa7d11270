"""Steps that a check and its script share. Their source is pasted into scripts, so they use torch alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

# How many times a random operator runs on the device.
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


def view_of(
    values: Tensor,
    device: Any,
    order: Sequence[int],
    margins: Sequence[tuple[int, int]] = (),
    step: int = 1,
    repeated: Sequence[int] = (),
) -> tuple[Tensor, Tensor | None]:
    """A view of a buffer, made as a model makes it: by slicing, permuting and expanding. And some of the rest.

    `order` lists the dimensions from the outermost in memory. `margins` has the buffer's elements before and after
    each, `step` is that of the innermost, and `repeated` are the dimensions that are broadcast.
    """
    if not (shape := values.shape):
        return offset(values, device)
    for dim in repeated:
        values = values.narrow(dim, 0, 1)
    values = values.permute(list(order))
    around = None
    if not margins:
        view = values.clone(memory_format=torch.contiguous_format).to(device)
    else:
        steps = [1] * (values.dim() - 1) + [step]
        region = tuple(
            slice(a, a + (n - 1) * s + 1, s) for n, (a, _), s in zip(values.shape, margins, steps, strict=True)
        )
        buffer = filler(values.new_empty([part.stop + after for part, (_, after) in zip(region, margins, strict=True)]))
        buffer[region] = values
        buffer = buffer.to(device)
        view = buffer[region]
        for dim, (before, after) in enumerate(margins):
            if before or after:
                around = buffer.narrow(dim, 0 if before else region[dim].stop, before or after)
    if list(order) != sorted(order):
        view = view.permute([list(order).index(dim) for dim in range(len(order))])
    return view.expand(shape) if repeated else view, around


def filler(values: Tensor) -> Tensor:
    # Zero is a valid index, so that a kernel which reads the wrong ones survives.
    return torch.full_like(values, 7 if values.is_floating_point() else 0)


def whole_numbers(shape: Sequence[int], dtype: torch.dtype, seed: int) -> Tensor:
    """From -3 to 3, without 0: their sums and products are exact in any order, and each term counts."""
    drawn = torch.randint(-3, 3, tuple(shape), generator=torch.Generator().manual_seed(seed))
    drawn += drawn >= 0
    return drawn > 0 if dtype == torch.bool else (drawn if dtype.is_signed else drawn.abs()).to(dtype)


def normal_values(shape: Sequence[int], dtype: torch.dtype, seed: int, std: float, mean: float) -> Tensor:
    return torch.empty(shape).normal_(mean, std, generator=torch.Generator().manual_seed(seed)).to(dtype)


def uniform_values(shape: Sequence[int], dtype: torch.dtype, seed: int, low: float, high: float) -> Tensor:
    return torch.empty(shape).uniform_(low, high, generator=torch.Generator().manual_seed(seed)).to(dtype)


def two_values(shape: Sequence[int], dtype: torch.dtype, seed: int, first: Any, other: Any, share: float) -> Tensor:
    """A mask. Each row begins with `first`, so that none is wholly masked."""
    is_other = torch.rand(shape, generator=torch.Generator().manual_seed(seed)) < float(share)
    torch.atleast_1d(is_other)[..., :1] = False
    return torch.where(is_other, torch.tensor(other, dtype=dtype), torch.tensor(first, dtype=dtype))


def masked_values(shape: Sequence[int], dtype: torch.dtype, seed: int, std: float, fill: float, share: float) -> Tensor:
    is_masked = two_values(shape, torch.bool, seed + 1, False, True, share)
    return normal_values(shape, dtype, seed, std, 0).masked_fill(is_masked, fill)


def untied_values(shape: Sequence[int], dtype: torch.dtype, seed: int) -> Tensor:
    """Exact in every float dtype, and with no tie in any window of up to 6 by 6 by 6 elements."""
    generator = torch.Generator().manual_seed(seed)
    places = torch.randint(251, [*shape[:-3], *[1] * len(shape[-3:])], generator=generator)
    for power, length in enumerate(shape[:-4:-1]):
        places = places + (torch.arange(length) * 6**power).view(-1, *[1] * power)
    return ((torch.randperm(251, generator=generator) - 160) / 64).to(dtype)[places % 251]


def integers(shape: Sequence[int], dtype: torch.dtype, seed: int, low: int, high: int, *marks: int) -> Tensor:
    """Both ends are among them. A mark, such as the label -100, takes every fifth place."""
    drawn = torch.randint(low, high + 1, tuple(shape), generator=torch.Generator().manual_seed(seed))
    for mark in marks:
        drawn.view(-1)[::5] = mark
    drawn.view(-1)[1:2], drawn.view(-1)[-1:] = low, high
    return drawn.to(dtype)


def distinct_integers(shape: Sequence[int], dtype: torch.dtype, seed: int, low: int, high: int) -> Tensor:
    """None is twice in a row of the last dimension."""
    keys = torch.rand([*shape[:-1], high + 1 - low], generator=torch.Generator().manual_seed(seed))
    return (keys.argsort(stable=True)[..., : shape[-1]] + low).to(dtype).contiguous()


def even_steps(shape: Sequence[int], dtype: torch.dtype, seed: int, first: int, last: int) -> Tensor:
    steps = torch.linspace(first, last, shape[-1], dtype=torch.float64).round()
    return steps.to(dtype).expand(list(shape)).clone()


def listed_values(shape: Sequence[int], dtype: torch.dtype, seed: int, *numbers: Any) -> Tensor:
    return torch.tensor(numbers, dtype=dtype).view(list(shape))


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


def gradients(outputs: Sequence[Any], inputs: Sequence[Tensor], layout: str = "contiguous") -> tuple[Tensor, ...]:
    """The outputs' own gradients vary, since ones hide most mistakes. Every dtype holds them exactly."""
    ends = [end for end in outputs if isinstance(end, torch.Tensor) and end.requires_grad]
    ends = [end if end.layout == torch.strided else end.to_dense() for end in ends]
    ends, weights = ends[-1:] if layout == "last only" else ends, []
    for place, end in enumerate(ends):
        period = ((torch.arange(17) * 7 + place * 3) % 17 * 2 - 15) / 16
        period = (period * (1 - 0.5j) if end.is_complex() else period).to(end.dtype)
        weight = period.repeat(end.numel() // 17 + 1)[: end.numel()].reshape(end.shape)
        if layout == "broadcast" and end.dim():  # as behind a sum
            weights.append(weight[..., :1].contiguous().to(end.device).expand(end.shape))
        elif layout == "transposed" and end.dim() > 1:
            weights.append(transposed(weight, end.device)[0])
        else:
            weights.append(weight.to(end.device))
    return torch.autograd.grad(ends, inputs, weights, allow_unused=True, materialize_grads=True)


def compare_draws(actual: Sequence[Tensor], expected: Sequence[Tensor], rounding: float) -> str:
    """What sets the device's draws apart from the CPU's, if anything does. The CPU makes twice as many.

    Half of the CPU's give each element's quantiles. A draw is scored by the share of its elements below each,
    and the scores of the two sides are compared: so elements need not be independent, nor alike.
    """
    ours, theirs = (torch.stack(list(draws)) for draws in (actual, expected))
    if ours.is_complex():
        ours, theirs = (torch.view_as_real(draws.to(torch.complex128)) for draws in (ours, theirs))
    if bool(ours.isnan().any()) and not bool(theirs.isnan().any()):
        return "holds NaN, which the CPU's draws never do"
    # A sound generator repeats so rare a value in every draw once in 1e10 elements.
    is_near = (theirs.double() - ours[0].double()).abs() <= rounding * (ours[0].double().abs() + 0.25)
    if bool(((ours == ours[0]).all(0) & (is_near.double().mean(0) < 0.375) & ours[0].isfinite()).any()):
        return "has an element that is the same in every draw"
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
