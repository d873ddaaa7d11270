"""What OpInfo lacks. Hypothesis draws the shapes from the check's seed, beside corners that are always tried."""

import itertools

import pytest
import torch
from hypothesis import strategies
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from torch.nn import functional

from torchvet.calls.call import Call, made
from torchvet.testing.strategies import drawn

DTYPES = (torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.float16, torch.bfloat16, torch.float32)
SEEDS = strategies.integers(0, 999)
# Around the limits of blocks, grids and 16-bit counters.
LENGTHS = (1025, 4099, 65_537)


def tensors(shapes, seed, dtypes=(torch.float32,)):
    return tuple(
        made(shape, dtype, seed + place) for place, (shape, dtype) in enumerate(zip(shapes, itertools.cycle(dtypes)))
    )


def elementwise(name, operands):
    return Call(name, getattr(torch, name), operands, elementwise=len(operands))


@pytest.mark.parametrize("name", ["add", "mul", "div", "maximum", "lt"])
def test_mixed_dtypes(examiner, name):
    """Operands of two dtypes are promoted as on the CPU, also when one is a number or has no dimensions."""
    pairs = list(itertools.combinations(DTYPES, 2))
    calls = [elementwise(name, tensors([(7,), (7,)], 0, pair)) for pair in pairs]
    calls += [elementwise(name, tensors([(7,), ()], 0, pair)) for pair in pairs[::3]]
    if name != "maximum":  # it takes no number
        calls += [elementwise(name, (made((7,), dtype, 0), 2.5)) for dtype in DTYPES]
    shapes = strategies.sampled_from([[(3, 5), (5,)], [(), (4,)], [(2, 1), ()], [(), ()]])
    more = strategies.tuples(shapes, SEEDS, strategies.permutations(DTYPES).map(lambda dtypes: dtypes[:2]))
    examiner.examine([*calls, *(elementwise(name, tensors(*one)) for one in drawn(more, examiner.seed, 12))])


@pytest.mark.parametrize(("name", "operands"), [("sub", 2), ("div", 2), ("ge", 2), ("addcmul", 3), ("where", 3)])
def test_broadcasting(examiner, name, operands):
    """Operands of up to six dimensions, some of them missing, single or empty, are broadcast against each other."""
    corners = [[(2, 1, 3, 1, 2, 1), (3, 1, 2, 1, 3), (2, 3)], [(0, 1), (1, 4), ()], [(), (3, 1), (2, 1, 4)]]
    shapes = mutually_broadcastable_shapes(num_shapes=operands, max_dims=6, max_side=4)
    shapes = [
        *(corner[:operands] for corner in corners),
        *(one.input_shapes for one in drawn(shapes, examiner.seed, 12)),
    ]
    dtypes = (torch.bool, torch.float32, torch.float32) if name == "where" else (torch.float32,)
    examiner.examine(elementwise(name, tensors(one, seed, dtypes)) for seed, one in enumerate(shapes))


@pytest.mark.parametrize(("dtype", "size"), [(torch.float32, 1e-6), (torch.float16, 1e-3)], ids=["float32", "float16"])
@pytest.mark.parametrize("name", ["tanh", "sin", "gelu", "silu", "add", "mul", "sum", "mm"])
def test_small_values(examiner, name, dtype, size):
    """Numbers as small as real gradients keep their digits, and are not taken for zero."""
    small, ordinary = (torch.randn(16, 16) * size).to(dtype), torch.randn(16, 16).to(dtype)
    args = {"add": (small, small.flip(0)), "mul": (small, ordinary), "sum": (small, 0), "mm": (small, ordinary)}
    function, operands = getattr(torch, name, None) or getattr(functional, name), args.get(name, (small,))
    count = 0 if name in ("sum", "mm") else len(operands)
    examiner.examine([Call(name, function, operands, elementwise=count, tiny=True)])


@pytest.mark.parametrize(("name", "operands"), [("tanh", 1), ("exp", 1), ("relu", 1), ("add", 2), ("mul", 2)])
def test_long_tensors(examiner, name, operands):
    """Every one of over 100,000 elements is computed, and none is a little off."""
    examiner.examine(elementwise(name, tensors([shape] * operands, 0)) for shape in [(100_003,), (317, 331)])


@pytest.mark.parametrize("name", ["sum", "mean", "var", "amax", "argmax", "cumsum", "logsumexp", "log_softmax"])
def test_long_reductions(examiner, name):
    """A reduction over up to 100,000 elements counts each of them, along the first, middle or last dimension."""

    def call(length, dim, width, seed):
        shape = [width, 2]
        shape.insert(dim, length)
        return Call(name, getattr(torch, name), (made(shape, torch.float32, seed), dim))

    def peak_at_the_end(length):
        return Call(name, getattr(torch, name), (torch.cat([torch.zeros(length - 1), torch.tensor([20.0])]), 0))

    more = strategies.tuples(
        strategies.integers(1000, 100_000), strategies.integers(0, 2), strategies.integers(1, 3), SEEDS
    )
    cases = [*((length, dim, 1, 0) for length in LENGTHS for dim in (0, 2)), *drawn(more, examiner.seed, 4)]
    examiner.examine(itertools.chain(map(peak_at_the_end, LENGTHS), itertools.starmap(call, cases)))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        pytest.param(torch.dot, lambda rows, inner: [(inner,), (inner,)], id="dot"),
        pytest.param(torch.mv, lambda rows, inner: [(rows, inner), (inner,)], id="mv"),
        pytest.param(torch.mm, lambda rows, inner: [(rows, inner), (inner, 3)], id="mm"),
        pytest.param(torch.bmm, lambda rows, inner: [(2, rows, inner), (2, inner, 2)], id="bmm"),
        pytest.param(functional.linear, lambda rows, inner: [(rows, inner), (3, inner), (3,)], id="linear"),
        pytest.param(
            functional.conv1d, lambda rows, inner: [(1, inner // 4, rows + 2), (2, inner // 4, 3)], id="conv1d"
        ),
    ],
)
def test_long_inner_dimensions(examiner, function, shapes):
    """A product over an inner dimension of up to 70,000 counts every term."""
    more = strategies.tuples(strategies.integers(1, 4), strategies.integers(1000, 70_000), SEEDS)
    cases = [*((2, length, 0) for length in LENGTHS), *drawn(more, examiner.seed, 4)]
    examiner.examine(
        Call(function.__name__, function, tensors(shapes(rows, inner), seed)) for rows, inner, seed in cases
    )
