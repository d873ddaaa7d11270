"""Common elementwise operators, at sizes that leave a tail and at values that shortcuts get wrong."""

import torch
from torch import inf, nan
from torch.nn import functional

from torchvet.checks import level
from torchvet.testing.blockers import cast
from torchvet.testing.samples import whole_numbers
from torchvet.testing.subcases import check_each, compare_each


@level("quick")
def test_unary_functions_are_right(oracle):
    """Common functions and activations give the CPU's values in every element of an odd-sized tensor."""
    anywhere = ("abs", "neg", "sign", "exp", "sin", "cos", "tanh", "sigmoid", "erf", "floor", "ceil", "relu")
    functions = {name: getattr(torch, name) for name in anywhere} | {"gelu": functional.gelu, "silu": functional.silu}
    compare_each(oracle, functions, torch.randn(13, 79))
    of_positives = {name: getattr(torch, name) for name in ("log", "log1p", "sqrt", "rsqrt", "reciprocal")}
    compare_each(oracle, of_positives | {"pow": lambda x: x**1.5}, torch.rand(13, 79) * 4 + 0.1)


@level("quick")
def test_operands_are_broadcast(oracle):
    """Operands of different shapes are broadcast against each other, on either side and in any dimension."""
    shapes = [
        ((5, 7), (7,)),
        ((5, 1), (1, 7)),
        ((), (3, 5)),
        ((3, 1, 5, 1), (2, 1, 7)),
        ((2, 1, 3, 1, 2, 3), (2, 1, 4, 1, 1)),
    ]

    def compute(x, y):
        return {"x - y": x - y, "y * x": y * x, "where": torch.where(x > y, x, y)}

    check_each(
        {
            f"{left} with {right}": (whole_numbers(*left, limit=99), whole_numbers(*right, limit=99))
            for left, right in shapes
        },
        lambda operands: oracle.compare(compute, *operands, exact=True),
    )


def test_every_length_is_computed_to_its_end(oracle):
    """Lengths just below, at and just above a kernel's block sizes are computed to the last element."""
    check_each(
        {f"{length} elements": length for length in (1, 3, 31, 64, 65, 255, 257, 1023, 1025, 4097)},
        lambda length: oracle.compare(lambda x: [x * 2 + x, x.sum()], whole_numbers(length) + 4, exact=True),
    )


@level("quick")
def test_comparisons_and_logic_are_right(oracle):
    """Comparisons, ties included, and the logic of their results give the CPU's masks."""
    operators = {name: getattr(torch, name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "minimum", "maximum")}
    operators |= {
        "and, or, not": lambda x, y: ((x > 0) & ~(y > 0)) | (x == y),
        "xor": lambda x, y: (x > 0) ^ (y > 0),
        "sum of masks": lambda x, y: cast((x > 0) + (y > 0), torch.float32),
        "masked_fill": lambda x, y: x.masked_fill(y > 0, -9),
    }
    compare_each(oracle, operators, *whole_numbers(2, 7, 37), exact=True)


def test_scalar_arguments_take_effect(oracle):
    """Arguments such as `alpha` and `value` are applied, and anew at each call."""

    def compute(x, y):
        return {
            f"{name} with {number}": result
            for number in (2, -3, 0.5)
            for name, result in {
                "mul": x * number,
                "add": torch.add(x, y, alpha=number),
                "sub": torch.sub(x, y, alpha=number),
                "addcmul": torch.addcmul(x, y, y, value=number),
                "clamp": x.clamp(min=number),
            }.items()
        }

    oracle.compare(compute, *whole_numbers(2, 37, limit=9), exact=True)


def test_rounding_and_remainders_follow_torch(oracle):
    """Halves round to even, floor division rounds down, and a remainder takes the sign that torch gives it."""
    halves = torch.tensor([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 2.75])
    compare_each(
        oracle, {"round": torch.round, "trunc": torch.trunc, "cube": lambda x: (x**3).floor()}, halves, exact=True
    )
    divisions = {
        "floor": lambda x, y: x // y,
        "trunc": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
        "remainder": torch.remainder,
        "fmod": torch.fmod,
    }
    x, y = torch.tensor([7, -7, 7, -7, 1]), torch.tensor([2, 2, -2, -2, 4])
    compare_each(oracle, {f"{name} of integers": divide for name, divide in divisions.items()}, x, y, exact=True)
    compare_each(oracle, divisions, x.float(), y.float())


def test_activations_saturate(oracle):
    """Activations and softmax stay finite and right for inputs whose exponential overflows."""
    activations = {
        "tanh": torch.tanh,
        "sigmoid": torch.sigmoid,
        "softplus": functional.softplus,
        "silu": functional.silu,
        "gelu": lambda x: functional.gelu(x, approximate="tanh"),
        "softmax": lambda x: x.softmax(0),
        "log_softmax": lambda x: x.log_softmax(0),
        "logsumexp": lambda x: x.logsumexp(0),
    }
    compare_each(oracle, activations, torch.tensor([-200.0, -90, -20, 0, 20, 50, 90, 199, 200]))


def test_non_finite_values_are_recognised(oracle):
    """NaN and the infinities are told from finite values, and NaN equals nothing."""
    tests = {
        "isnan": torch.isnan,
        "isinf": torch.isinf,
        "isfinite": torch.isfinite,
        "x == x": lambda x: x == x,
        "x != x": lambda x: x != x,
        "x >= 0": lambda x: x >= 0,
        "nan_to_num": lambda x: x.nan_to_num(1, 2, 3),
    }
    compare_each(oracle, tests, torch.tensor([nan, inf, -inf, 0, -1.5, 3e38, nan]), exact=True)


def test_non_finite_values_propagate(oracle):
    """Elementwise operators produce and pass on NaN and infinities as the CPU does, so that divergence shows."""
    operators = {
        "add": torch.add,
        "mul": torch.mul,
        "div": torch.div,
        "maximum": torch.maximum,
        "minimum": torch.minimum,
        "relu": lambda x, y: x.relu(),
        "clamp": lambda x, y: x.clamp(-1, 1),
        "exp": lambda x, y: x.exp(),
        "log": lambda x, y: x.log(),
        "sqrt": lambda x, y: x.sqrt(),
        "where": lambda x, y: torch.where(y == 0, y, x),
    }
    x, y = torch.tensor([[nan, 1, inf, inf, -inf, 0, 1, -1, nan], [1, nan, -inf, 0, 2, 0, 0, 0, 0]])
    compare_each(oracle, operators, x, y)
