"""Common reductions, scans and sorting."""

import torch
from torch import inf, nan

from torchvet.checks import level
from torchvet.testing.samples import numbered, whole_numbers
from torchvet.testing.subcases import check_each, compare_each


@level("quick")
def test_reductions_are_right_along_each_dimension(oracle):
    """Sums, means, extrema, norms and softmax give the CPU's values along the first, middle and last dimension."""
    reductions = {
        "sum": torch.sum,
        "mean": lambda x, dim: x.mean(dim, keepdim=True),
        "max": lambda x, dim: tuple((x - 9).max(dim)),  # all negative: a start from zero would show
        "amin": lambda x, dim: (x + 9).amin(dim),
        "argmax": torch.argmax,
        "var": torch.var,
        "norm": lambda x, dim: torch.linalg.vector_norm(x, dim=dim),
        "cumsum": torch.cumsum,
        "softmax": torch.softmax,
        "any, all": lambda x, dim: [(x > 1.9).any(dim), (x > -1.9).all(dim)],
    }
    values = numbered(5, 7, 67) / 512 - 2.25
    check_each(reductions, lambda reduce: oracle.compare(lambda x: [reduce(x, dim) for dim in range(3)], values))


@level("quick")
def test_reductions_over_several_dimensions_are_right(oracle):
    """Reductions over a whole tensor, or over dimensions that are not adjacent, give the CPU's values."""
    reductions = {name: getattr(torch, name) for name in ("sum", "mean", "max", "min", "argmin", "std")}
    reductions |= {
        "sum of two": lambda x: x.sum((0, 2)),
        "mean of two": lambda x: x.mean((-1, 0), keepdim=True),
        "prod": lambda x: (x[0, :3, :3] / 1000).prod(),
    }
    compare_each(oracle, reductions, numbered(5, 7, 67) + 1)


def test_variance_survives_a_large_mean(device, oracle):
    """The variance of values far from zero is not lost to cancellation."""
    values = torch.randn(4, 257) + 4096
    # The mean itself is good to about four digits of the spread. Subtracting squares would leave none.
    oracle.assert_close(values.to(device).var(1), values.double().var(1), rounded_to=torch.float16)


def test_ties_go_to_the_first_position(oracle):
    """Among equal extrema, `argmax`, `argmin` and `max` return the first, as torch documents."""
    positions = {"argmax": lambda x: x.argmax(1), "argmin": torch.argmin, "max": lambda x: x.max(1).indices}
    compare_each(oracle, positions, whole_numbers(5, 1031), exact=True)


def test_reductions_pass_on_non_finite_values(oracle):
    """One NaN or infinity anywhere in a row shows in that row's reductions and products, and in no other row's."""
    values = torch.rand(7, 131)
    for row, (column, special) in enumerate([(0, nan), (70, nan), (130, nan), (3, inf), (130, -inf)]):
        values[row, column] = special
    reductions = {name: lambda x, name=name: getattr(x, name)(1) for name in ("sum", "mean", "amax", "amin", "cumsum")}
    reductions |= {"max": torch.max, "norm": lambda x: x.norm(dim=1)}
    # Emulated float32 products may turn an infinity into NaN.
    reductions["matmul"] = lambda x: (x @ x.new_ones(131, 3)).isfinite()
    compare_each(oracle, reductions, values)


@level("quick")
def test_minus_infinity_masks_a_softmax(oracle):
    """Elements set to minus infinity get no weight in a softmax, and spoil no others."""
    scores = torch.randn(9, 9).masked_fill(torch.ones(9, 9).tril(-1).bool(), -inf)
    compare_each(oracle, {"softmax": lambda x: x.softmax(1), "log_softmax": lambda x: x.log_softmax(1)}, scores)


def test_sorting_is_right(oracle):
    """`sort` and `topk` give the right values and positions, in both directions and along any dimension."""
    sorts = {
        "sort": lambda x: tuple(x.sort()),
        "descending": lambda x: tuple(x.sort(0, descending=True)),
        "integers": lambda x: x.long().argsort(),
        "topk": lambda x: tuple(x.topk(19)),
        "smallest": lambda x: tuple(x.topk(2, 0, largest=False)),
    }
    compare_each(oracle, sorts, numbered(5, 1031) - 2000, exact=True)


def test_stable_sort_keeps_the_order_of_ties(oracle):
    """A stable sort leaves equal elements in their original order, in both directions."""
    sorts = {
        "ascending": lambda x: x.sort(stable=True).indices,
        "descending": lambda x: x.sort(stable=True, descending=True).indices,
    }
    compare_each(oracle, sorts, whole_numbers(3, 301), exact=True)


def test_sorting_puts_nan_above_infinity(oracle):
    """`sort` and `topk` rank the infinities at the ends, and NaN above everything."""
    sorts = {"sort": lambda x: x.sort().values, "topk": lambda x: x.topk(4).values}
    compare_each(oracle, sorts, torch.tensor([2, nan, -inf, 0, inf, -3, nan, 1, -1]), exact=True)
