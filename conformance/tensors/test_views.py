"""Views share their base's elements. Only values are judged: a graph device need not have real strides."""

import pytest
import torch
from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, rule
from torch.nn import functional

from torchvet.checks import level, may_refuse, requires
from torchvet.testing.blockers import cast
from torchvet.testing.samples import BASE_SHAPE, READABLE_VIEWS, VIEWS, numbered, require_dtype, whole_numbers
from torchvet.testing.strategies import explore
from torchvet.testing.subcases import check_each, compare_each


@level("quick")
@pytest.mark.parametrize("view", READABLE_VIEWS.values(), ids=READABLE_VIEWS.keys())
def test_operators_read_through_a_view(oracle, view):
    """Operators honour the offset and the strides of a view that they are given."""
    operators = {
        "neg": lambda x, y: -view(x),
        "add": lambda x, y: view(x) + view(y),
        "add to a dense tensor": lambda x, y: view(x).contiguous() + view(y),
        "sum": lambda x, y: view(x).sum(-1),
        "matmul": lambda x, y: view(x) @ view(y).transpose(-1, -2),
        "cat": lambda x, y: torch.cat([view(x), view(y)], -1),
        "cast": lambda x, y: cast(view(x), torch.int64),
        "reshape": lambda x, y: view(x).reshape(-1),
    }
    compare_each(oracle, operators, *whole_numbers(2, *BASE_SHAPE, limit=60), exact=True)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS.keys())
def test_operators_write_through_a_view(oracle, view):
    """An in-place operator on a view changes those elements of the base, and no others."""
    writes = {
        "fill_": lambda target, other: target.fill_(99),
        "zero_": lambda target, other: target.zero_(),
        "mul_": lambda target, other: target.mul_(2),
        "add_": lambda target, other: target.add_(other),
        "addcmul_": lambda target, other: target.addcmul_(other, other),
        "clamp_": lambda target, other: target.clamp_(-5, 5),
        "masked_fill_": lambda target, other: target.masked_fill_(other > 0, 99),
        "out=": lambda target, other: torch.add(other, other, out=target),
    }

    def check(write):
        def compute(base, other):
            write(view(base), other)
            return base

        base = whole_numbers(*BASE_SHAPE, limit=60)
        oracle.compare(compute, base, whole_numbers(*view(base).shape, limit=60), exact=True)

    check_each(writes, check)


@level("quick")
def test_view_follows_its_base(oracle):
    """A view shows what is written to its base after the view was made."""
    views = {**READABLE_VIEWS, "detached": torch.detach, "flattened": torch.flatten, "chunk": lambda x: x.chunk(2)[1]}

    def check(view):
        def compute(base):
            taken = view(base)
            before = taken.clone()
            base.mul_(2)
            return {"before": before, "after": taken}

        oracle.compare(compute, numbered(*BASE_SHAPE), exact=True)

    check_each(views, check)


def test_as_strided_addresses_the_storage(oracle):
    """`as_strided` picks the elements that its sizes, strides and offset name."""
    layouts = {
        "offset": lambda x: x.as_strided((3, 4), (4, 1), 7),
        "gaps": lambda x: x.as_strided((3, 4), (2, 11), 1),
        "repeats": lambda x: x.as_strided((3, 4), (0, 2), 5),
    }
    compare_each(oracle, layouts, numbered(60), exact=True)


@requires("int32")
def test_view_as_another_dtype_keeps_the_bits(device, oracle):
    """Viewing float32 as int32 reinterprets the bits, and does not convert the values."""
    require_dtype(device, torch.int32)
    with may_refuse("a view as another dtype"):
        oracle.compare(lambda x: x[1:].view(torch.int32), torch.randn(4, 6), exact=True)


def test_channels_last_changes_no_values(device, oracle):
    """Tensors in the channels-last format hold the same values, and give the same results, as ordinary ones."""
    images, weight = torch.randn(2, 3, 6, 5), torch.randn(4, 3, 3, 3)

    def last(tensor):
        return tensor.contiguous(memory_format=torch.channels_last)

    with may_refuse("the channels-last format"):
        last(images.to(device)).cpu()
    oracle.assert_equal(last(images).to(device), images, "an uploaded tensor")
    operators = {
        "converted back": lambda x, w: last(x).contiguous(),
        "mixed formats": lambda x, w: last(x) + x,
        "flatten": lambda x, w: last(x).flatten(1),
        "cat": lambda x, w: torch.cat([last(x), x], 1),
        "pooling": lambda x, w: functional.max_pool2d(last(x), 2),
        "convolution": lambda x, w: functional.conv2d(last(x), last(w), padding=1),
    }
    compare_each(oracle, operators, images, weight, uses="convolution")


def test_resizing_keeps_the_leading_elements(oracle):
    """A tensor that grows or shrinks in place keeps the elements that still fit."""
    resizes = {"grow": lambda x: x.resize_(5000)[:24], "shrink": lambda x: x.resize_(2, 5)}
    compare_each(oracle, resizes, numbered(24), exact=True)


# Each takes any tensor with at least one element, and returns another such.
STEPS_TO_A_VIEW = {
    "tail": lambda x: x[len(x) // 2 :],
    "head": lambda x: x[..., : (x.shape[-1] + 1) // 2],
    "every other": lambda x: x[..., ::2],
    "last": lambda x: x[-1] if x.dim() > 1 else x[-1:],
    "transpose": lambda x: x.transpose(0, -1),
    "unsqueeze": lambda x: x.unsqueeze(1) if x.dim() < 4 else x,
    "detach": torch.detach,
    "clone": torch.clone,
}
WRITES = {
    "fill": lambda x, values: x.fill_(-7),
    "increment": lambda x, values: x.add_(1),
    "negate": lambda x, values: x.neg_(),
    "add": lambda x, values: x.add_(values.to(x.device)),
    "upload": lambda x, values: x.copy_(values),
    "assign": lambda x, values: x.__setitem__(0, 5),
}


def test_any_sequence_of_views_and_writes_matches_the_cpu(device, oracle):
    """After any sequence of taking views and writing in place, every tensor holds what its CPU twin holds."""
    values = numbered(*BASE_SHAPE)
    ages = strategies.integers(0, 5)

    class Twins(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.pairs = [(values.clone().to(device), values.clone())]

        def pair(self, age):
            return self.pairs[-1 - age % len(self.pairs)]

        @rule(age=ages, how=strategies.sampled_from(list(STEPS_TO_A_VIEW)))
        def derive(self, age, how):
            self.pairs.append(tuple(map(STEPS_TO_A_VIEW[how], self.pair(age))))

        @rule(age=ages, how=strategies.sampled_from(list(WRITES)))
        def write(self, age, how):
            for tensor in self.pair(age):
                WRITES[how](tensor, torch.arange(float(tensor.numel())).view(tensor.shape))

        # One rule for both, since Hypothesis leaves some rules out of each sequence.
        @rule(age=ages, view=strategies.sampled_from(list(STEPS_TO_A_VIEW)), how=strategies.sampled_from(list(WRITES)))
        def derive_and_write(self, age, view, how):
            self.derive(age, view)
            self.write(0, how)

        @rule(age=ages)
        def read(self, age):
            oracle.assert_equal(*self.pair(age), "the tensor")

        def teardown(self):
            oracle.assert_equal(*zip(*self.pairs, strict=True), "at the end, tensor")

    explore(Twins, sequences=25, steps=8)
