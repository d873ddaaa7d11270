"""Events that come once in millions of draws, and so in every long run of training or sampling.

Draws are made in short kernels and judged on the CPU. A sound generator fails any one bound less than once in 10^9.
"""

import math
from functools import partial

import pytest
import torch
from torch.nn import functional

from torchvet.checks import tick
from torchvet.testing.samples import require_dtype
from torchvet.testing.subcases import check_each

CHUNK = 2**21
# A float32 in [0, 1) is drawn from 2^24 values, so a mistake at one end comes this often.
RESOLUTION = 2.0**-24
each_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])


def bounds(mean):
    """The least and the most events that a sound generator gives, if it gives `mean` on average (Chernoff)."""

    def is_likely(count):
        return count - mean + (count * math.log(mean / count) if count else 0) > math.log(5e-10)

    likely = [count for count in range(int(2 * mean) + 50) if is_likely(count)] if mean else [0]
    return likely[0], likely[-1]


def count_events(events, chunks):
    total = 0
    for _ in range(chunks):
        total += events()
        tick()
    return total


def outside(draws, low, high):
    """The number of draws that are NaN, or not between the two limits, which count as inside."""
    draws = draws.cpu().float()
    least, most = draws.aminmax()
    return 0 if low <= least and most <= high else draws.numel() - int(((draws >= low) & (draws <= high)).sum())


@each_dtype
def test_impossible_draws_never_come(device, dtype):
    """In millions of draws none is NaN, infinite, at an open end of its range, or of probability zero."""
    require_dtype(device, dtype)
    real, options = torch.finfo(dtype), {"dtype": dtype, "device": device}
    ones = torch.ones(CHUNK, dtype=dtype).to(device)
    # As after top-k filtering, most classes are ruled out. Rows are short: some devices take their square in time.
    allowed = torch.zeros(CHUNK // 32, 32, dtype=dtype).scatter_(1, torch.randint(1, 31, (CHUNK // 32, 4)), 0.25)
    weights, certain = allowed.to(device), (torch.arange(CHUNK) % 2).to(dtype)
    chances = certain.to(device)

    def ruled_out(count, replacement):
        return int((allowed.gather(1, weights.multinomial(count, replacement).cpu()) == 0).sum())

    # In float16 the smallest exponential draws round to zero, also on the CPU, and torch samples by dividing by them.
    underflow = RESOLUTION if dtype == torch.float16 else 0
    least = 0 if underflow else real.tiny * real.eps
    # For each kind: a count of impossible draws, the chunks to draw in float32, and the rate that sound devices have.
    cases = {
        "rand": (lambda: outside(torch.rand(CHUNK, **options), 0, 1 - real.eps / 2), 32, 0),
        "uniform_": (lambda: outside(ones.clone().uniform_(-3, 5), -3, 5), 2, 0),
        "randn": (lambda: outside(torch.randn(CHUNK, **options), -9, 9), 16, 0),
        "exponential_": (lambda: outside(ones.clone().exponential_(), least, 45), 16, 0),
        "gumbel_softmax": (lambda: outside(functional.gumbel_softmax(weights)[:, 0], 0, 1), 2, underflow),
        "bernoulli of zeros and ones": (lambda: outside(chances.bernoulli().cpu() - certain, 0, 0), 16, 0),
        "bernoulli_(0)": (lambda: outside(ones.clone().bernoulli_(0.0), 0, 0), 16, 0),
        # Some of torch's own kernels compare a draw from (0, 1] with the probability.
        "bernoulli_(1)": (lambda: outside(ones.clone().bernoulli_(1.0), 1, 1), 2, RESOLUTION),
        "multinomial": (partial(ruled_out, 1, False), 16, underflow),
        # CUDA's kernel rounds its uniform draw to the weights' dtype, and zero then picks the first class.
        "multinomial with replacement": (partial(ruled_out, 4, True), 8, underflow),
    }

    def check(case):
        events, chunks, rate = case
        # A mistake of half precision comes once in some thousand draws.
        chunks = chunks if dtype == torch.float32 else 1
        count = count_events(events, chunks)
        if count > bounds(rate * chunks * CHUNK)[1]:
            raise AssertionError(f"{count:,} of its draws are impossible")

    check_each(cases, check)


@each_dtype
def test_rare_draws_come_at_their_rate(device, dtype):
    """Tiny probabilities and far tails are neither rounded away nor rounded up."""
    require_dtype(device, dtype)
    ones, tiny = torch.ones(CHUNK, dtype=dtype).to(device), 2.0**-14
    rows = torch.tensor([1 - tiny, tiny]).to(dtype).repeat(CHUNK // 2, 1).to(device)
    # For each kind: which draws are the rare event, and how many of those a call gives on average.
    cases = {
        "bernoulli": (lambda: (ones * tiny).bernoulli().cpu() == 1, tiny * CHUNK),
        "bernoulli_ near zero": (lambda: ones.clone().bernoulli_(tiny).cpu() == 1, tiny * CHUNK),
        "bernoulli_ near one": (lambda: ones.clone().bernoulli_(1 - tiny).cpu() == 0, tiny * CHUNK),
        "dropout": (lambda: functional.dropout(ones, tiny).cpu() == 0, tiny * CHUNK),
        "multinomial": (lambda: rows.multinomial(1).cpu() == 1, tiny * CHUNK / 2),
    }
    if dtype == torch.float32:  # the CPU itself draws half-precision values from too few bits to have such tails
        cases |= {
            "rand near zero": (lambda: torch.rand_like(ones).cpu() < tiny, tiny * CHUNK),
            "rand near one": (lambda: torch.rand_like(ones).cpu() >= 1 - tiny, tiny * CHUNK),
            "randn beyond 4": (lambda: torch.randn_like(ones).cpu().abs() > 4, math.erfc(4 / math.sqrt(2)) * CHUNK),
            "exponential_ beyond 10": (lambda: ones.clone().exponential_().cpu() > 10, math.exp(-10) * CHUNK),
        }

    def check(case):
        draw, mean = case
        count, (least, most) = count_events(lambda: int(draw().count_nonzero()), 2), bounds(2 * mean)
        assert least <= count <= most, f"the event came {count:,} times, where {least} to {most} are expected"

    check_each(cases, check)


def test_random_integers_keep_to_their_range_and_use_all_of_it(device):
    """`randint` never leaves its range and reaches both ends, and in a wide range no bit is stuck."""

    def narrow(low, high, chunks):
        ends = [torch.randint(low, high, (CHUNK,), device=device).cpu().aminmax() for _ in range(chunks)]
        least, most = min(int(one.min) for one in ends), max(int(one.max) for one in ends)
        assert (least, most) == (low, high - 1), f"the draws range from {least:,} to {most:,}"

    def wide(bits):
        draws = torch.randint(2**bits, (2**14,), device=device).cpu()
        assert draws.min() >= 0 and draws.max() < 2**bits, "some draws are out of range"
        least, most = bounds(len(draws) / 2)
        stuck = [bit for bit in range(bits) if not least <= int((draws >> bit & 1).sum()) <= most]
        assert not stuck, f"the bits {stuck} are not set in half of the draws"

    cases = {
        "a vocabulary": partial(narrow, 0, 50_257, 12),
        "negative numbers": partial(narrow, -1000, -3, 1),
        "a range beyond float32's whole numbers": partial(narrow, 2**24 + 1, 2**24 + 12, 1),
        "a range beyond 32 bits": partial(narrow, 2**40 + 1, 2**40 + 12, 1),
        **{f"{bits} bits": partial(wide, bits) for bits in (31, 32, 62)},
    }
    check_each(cases, lambda case: case())
