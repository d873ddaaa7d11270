"""Lengths past what a 16-bit grid or a float32 counter can address. All values are whole, so results are exact."""

import pytest
import torch
from torch.nn import functional

from torchvet.checks import level
from torchvet.testing.samples import numbered, whole_numbers
from torchvet.testing.subcases import check_each, compare_each

PAST_16_BITS = 2**16 + 3
each_length = pytest.mark.parametrize("length", [PAST_16_BITS, 2**24 + 5], ids=["past-16-bits", "past-24-bits"])


def ramp(length):
    """1 to 251 over and over: no element is zero, and a shift by a power of two changes every one."""
    return torch.arange(1.0, 252).repeat(length // 251 + 1)[:length]


@each_length
def test_long_tensors_are_computed_to_the_end(oracle, length):
    """Copies, fills, elementwise operators and `cat` reach every element of a long tensor."""
    operators = {
        "round trip": lambda x: x,
        "fill_": lambda x: x.fill_(3),
        "add": lambda x: x + x,
        "strided": lambda x: x[2::3].neg(),
        "cat": lambda x: torch.cat([x[5:], x[:5]]),
    }
    compare_each(oracle, operators, ramp(length), exact=True)


@each_length
def test_long_reductions_count_every_element(device, oracle, length):
    """Sums, counts and extrema of a long tensor take in every element, the last included."""
    values = torch.zeros(length)
    values[::1021] = 1
    values[-1] = 5000
    reductions = {"sum": torch.sum, "max": torch.max, "count": lambda x: (x >= 0).sum(), "any": lambda x: (x > 1).any()}
    compare_each(oracle, reductions, values, exact=True)
    # Added one by one, a float32 total of such terms loses their fractions, and is off by a tenth or more.
    mean = torch.full((length,), 1.25).to(device).mean()
    oracle.assert_close(mean, torch.tensor(1.25), "the mean", rounded_to=torch.float16)


@each_length
def test_far_positions_are_exact(device, oracle, length):
    """Positions near the end of a long tensor are found and looked up exactly."""
    values = ramp(length)
    values[-2] = 999
    placed, far = values.to(device), torch.arange(length - 5, length)
    positions = {
        "argmax": lambda x: x.argmax(),
        "index": lambda x: x[far.to(x.device)],
        "gather": lambda x: x.gather(0, far.to(x.device)),
        "slice": lambda x: x[length - 4 :] + 1,
        "arange": lambda x: torch.arange(length - 5, length, device=x.device),
    }
    check_each(positions, lambda find: oracle.assert_equal(find(placed), find(values)))


def test_any_dimension_may_pass_16_bits(oracle):
    """Products, reductions and transposes are right with more than 65,535 rows, columns or terms."""
    operators = {
        "rows": lambda x: x @ x[:2],
        "columns": lambda x: x[:2] @ x.T,
        "terms": lambda x: x.T @ x,
        "sums": lambda x: [x.sum(0), x.sum(1)],
        "transpose": lambda x: x.T.contiguous(),
    }
    values = whole_numbers(PAST_16_BITS, 2)
    values[:2] = torch.tensor([[1.0, 2.0], [-3.0, 1.0]])
    compare_each(oracle, operators, values, exact=True)


@level("full")  # a tile for each tiny matrix takes a software device a minute
def test_batched_product_may_pass_16_bits(oracle):
    """A batched matrix product is right with more than 65,535 matrices."""
    oracle.compare(torch.bmm, *whole_numbers(2, PAST_16_BITS, 2, 2), exact=True)


def test_layers_take_inputs_past_16_bits(oracle):
    """Convolution and softmax are right for a signal, a batch or a row longer than 65,535."""
    layers = {
        "long signal": lambda x, w: functional.conv1d(x.view(1, 1, -1), w),
        "large batch": lambda x, w: functional.conv1d(x.view(-1, 1, 1), w, padding=1),
    }
    values = torch.randn(PAST_16_BITS)
    compare_each(oracle, layers, values, torch.randn(2, 1, 3), uses="convolution")
    values[-1] = 9
    oracle.compare(lambda x: x.softmax(0), values, depth=16)


def test_scans_and_sorts_cross_their_blocks(oracle):
    """`cumsum`, `sort`, `topk` and masks are right on a tensor too long for one block of work."""
    operators = {
        "cumsum": lambda x: (x > 1000).float().cumsum(0),
        "sort": lambda x: tuple(x.sort()),
        "topk": lambda x: tuple(x.topk(5)),
        "mask": lambda x: x[x > 1000],
    }
    compare_each(oracle, operators, numbered(2 * PAST_16_BITS), exact=True)
