"""Draws have the distribution that was asked for. A sound generator fails any one bound less than once in 10^9."""

import math

import pytest
import torch
from torch.nn import functional

from torchvet.checks import level
from torchvet.testing.samples import require_dtype
from torchvet.testing.subcases import check_each

COUNT = 2**17 + 1
SIGMAS = 6.5
# For the largest gap between the drawn and the true cumulative distribution (Dvoretzky, Kiefer and Wolfowitz).
LARGEST_GAP = math.sqrt(math.log(2e9) / (2 * COUNT))


def assert_uniform(quantiles):
    ordered = quantiles.double().sort().values
    assert ordered[0] >= 0 and ordered[-1] <= 1, "some draws are out of range, or NaN"
    gap = float((ordered - torch.linspace(0, 1, len(ordered))).abs().max())
    assert gap < LARGEST_GAP, f"the cumulative distribution is off by {gap:.3f}"


def assert_frequencies(draws, chances):
    for value, chance in chances.items():
        share = float((draws == value).double().mean())
        margin = SIGMAS * math.sqrt(chance * (1 - chance) / draws.numel())
        assert abs(share - chance) <= margin, f"{value} makes up {share:.4f} of the draws, not {chance:.4f}"
    assert set(draws.unique().tolist()) <= chances.keys(), "some draws are out of range"


@level("quick")
def test_continuous_draws_have_their_distribution(device):
    """Uniform, normal and exponential draws follow the distribution and the parameters that were asked for."""

    def blank():
        return torch.zeros(COUNT).to(device)

    quantiles = {
        "rand": lambda: torch.rand(COUNT, device=device).cpu(),
        "uniform_": lambda: (blank().uniform_(-3, 5).cpu() + 3) / 8,
        "randn": lambda: torch.special.ndtr(torch.randn(COUNT, device=device).cpu()),
        "normal_": lambda: torch.special.ndtr((blank().normal_(2, 3).cpu() - 2) / 3),
        "exponential_": lambda: 1 - (-2 * blank().exponential_(2).cpu()).exp(),
    }
    check_each(quantiles, lambda draw: assert_uniform(draw()))


def test_discrete_draws_have_their_frequencies(device):
    """`randint`, `bernoulli` and `multinomial` give each outcome its share, and impossible ones none."""
    weights = torch.tensor([1.0, 0.0, 3.0, 4.0]).to(device)
    cases = {
        "randint": (lambda: torch.randint(-2, 3, (COUNT,), device=device), dict.fromkeys(range(-2, 3), 0.2)),
        "bernoulli": (lambda: torch.full((COUNT,), 0.1).to(device).bernoulli(), {0: 0.9, 1: 0.1}),
        "bernoulli_": (lambda: torch.zeros(COUNT).to(device).bernoulli_(0.7), {0: 0.3, 1: 0.7}),
        "multinomial": (lambda: weights.multinomial(20_000, replacement=True), {0: 0.125, 2: 0.375, 3: 0.5}),
    }
    check_each(cases, lambda case: assert_frequencies(case[0]().cpu(), case[1]))


def test_draws_without_replacement_never_repeat(device):
    """`randperm`, and `multinomial` without replacement, give each index once, in a shuffled order."""

    def check(draw):
        order = draw().cpu()
        assert torch.equal(order.sort().values, torch.arange(len(order))), "the result is not a permutation"
        rises = float((order[1:] > order[:-1]).double().mean())
        assert 0.4 < rises < 0.6, f"{rises:.0%} of the steps go up"

    draws = {
        "randperm": lambda: torch.randperm(5003, device=device),
        "multinomial": lambda: torch.ones(1031).to(device).multinomial(1031),
    }
    check_each(draws, check)


def test_long_draws_do_not_repeat_themselves(device):
    """No stretch of random numbers comes again, within a long draw or shifted into the next one."""

    def check(sample):
        values = torch.cat([sample(2**19, device=device).cpu() for _ in range(2)])
        # Neighbours are paired into 64 bits, since single float32 values do collide by chance. A shift may be odd.
        pairs = torch.cat([values.view(torch.int64), values[1:-1].clone().view(torch.int64)])
        repeats = len(pairs) - len(pairs.unique())
        assert repeats < 16, f"{repeats} of {len(pairs)} pairs of values occur more than once"

    check_each({"rand": torch.rand, "randn": torch.randn}, check)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_draws_stay_in_range(device, dtype):
    """In half precision `rand` stays below one, and `randn` stays finite with the right spread."""
    require_dtype(device, dtype)
    uniform = torch.rand(COUNT, dtype=dtype, device=device).cpu().float()
    normal = torch.randn(COUNT, dtype=dtype, device=device).cpu().float()
    low, high = float(uniform.min()), float(uniform.max())
    assert 0 <= low < 0.01 and 0.98 < high < 1, f"rand ranges from {low} to {high}"
    assert abs(float(normal.std()) - 1) < 0.03, f"randn has a standard deviation of {float(normal.std())}"


def test_random_fill_of_a_view_stays_inside_it(device):
    """An in-place random operator fills all of a strided view, and nothing else of its base."""

    def check(fill):
        base = torch.full((16, 16), -99.0).to(device)
        fill(base.T[1::2])
        values = base.cpu()
        assert bool((values[:, 1::2] != -99).all()), "some elements of the view were not filled"
        assert bool((values[:, ::2] == -99).all()), "elements outside the view were changed"

    check_each({name: getattr(torch.Tensor, name) for name in ("uniform_", "normal_", "bernoulli_")}, check)


@level("quick")
def test_dropout_drops_its_share_in_both_passes(device, oracle):
    """Dropout zeroes the share that was asked for, scales the rest, and uses the same mask for the gradient."""
    x = torch.ones(COUNT).to(device).requires_grad_()
    output = functional.dropout(x, 0.2)
    output.sum().backward()
    kept = output.detach().cpu() != 0
    assert_frequencies(kept, {False: 0.2, True: 0.8})
    oracle.assert_close({"output": output, "gradient": x.grad}, {"output": kept * 1.25, "gradient": kept * 1.25})
