"""Blocking copies: to the device, from it, and within it."""

import pytest
import torch

from torchvet.checks import level
from torchvet.testing.samples import BASE_SHAPE, READABLE_VIEWS, VIEWS, numbered, require_dtype
from torchvet.testing.subcases import check_each, compare_each

each_direction = pytest.mark.parametrize("direction", ["upload", "download", "within"])


@pytest.fixture
def ends(device, direction):
    """Functions that put a copy of a tensor on the source's device, and on the target's."""
    source, target = {"upload": ("cpu", device), "download": (device, "cpu"), "within": (device, device)}[direction]
    return lambda tensor: tensor.clone().to(source), lambda tensor: tensor.clone().to(target)


@level("quick")
@each_direction
def test_copy_reads_any_layout(oracle, ends):
    """A copy takes the right elements from a source with an offset, gaps, repeats or permuted dimensions."""
    at_source, at_target = ends
    base = numbered(*BASE_SHAPE)

    def check(view):
        source, target = view(at_source(base)), at_target(torch.zeros(view(base).shape))
        oracle.assert_equal(source.to(target.device, copy=True), view(base), "the result of to()")
        oracle.assert_equal(target.copy_(source), view(base), "the result of copy_()")

    check_each(READABLE_VIEWS, check)


@each_direction
def test_copy_writes_any_layout(oracle, ends):
    """A copy into a view fills that view, and leaves the rest of its base alone."""
    at_source, at_target = ends

    def check(view):
        expected = numbered(*BASE_SHAPE)
        base, values = at_target(expected), -1 - numbered(*view(expected).shape)
        view(base).copy_(at_source(values))
        view(expected).copy_(values)
        oracle.assert_equal(base, expected, "the base")

    check_each(VIEWS, check)


@each_direction
def test_copy_converts_and_broadcasts(oracle, ends):
    """A copy converts to its target's dtype, and repeats a smaller source to its target's shape."""
    at_source, at_target = ends
    cases = {
        "int64 to float32": (torch.arange(-6, 6).view(3, 4), torch.zeros(3, 4)),
        "float32 to int64": (numbered(3, 4) - 5.5, torch.zeros(3, 4, dtype=torch.int64)),
        "bool to float32": (numbered(3, 4) > 5, torch.zeros(3, 4)),
        "row": (numbered(4), torch.zeros(3, 4)),
        "column": (numbered(3, 1), torch.zeros(3, 4)),
        "scalar": (torch.tensor(7.0), torch.zeros(3, 4)),
    }

    def check(case):
        source, target = case
        oracle.assert_equal(at_target(target).copy_(at_source(source)), target.copy_(source))

    check_each(cases, check)


@each_direction
def test_copy_of_unaligned_bytes_is_exact(device, oracle, ends):
    """A copy that starts and ends between machine words moves all of its bytes, and no others."""
    require_dtype(device, torch.uint8)
    at_source, at_target = ends
    values = torch.randint(1, 128, (4200,), dtype=torch.uint8)
    for start, length in [(0, 1), (1, 2), (3, 7), (5, 258), (2, 4099)]:
        expected = torch.full_like(values, 200)
        target = at_target(expected)
        target[start : start + length].copy_(at_source(values)[1 : 1 + length])
        expected[start : start + length] = values[1 : 1 + length]
        oracle.assert_equal(target, expected, f"the target of {length} bytes at offset {start}")


@level("quick")
@each_direction
def test_copy_is_a_snapshot(oracle, ends):
    """A copy and its source do not follow each other's changes, and a later copy has the later values."""
    at_source, at_target = ends
    values = numbered(64, 64)
    source, destination = at_source(values), at_target(values).device
    copies = []
    for _ in range(3):
        copies.append(source.to(destination, copy=True))
        source.add_(1)
    copies[0].mul_(-1)
    oracle.assert_equal(copies, [-values, values + 1, values + 2], "the copies")
    oracle.assert_equal(source, values + 3, "the source")


def test_many_transfers_all_arrive(device, oracle):
    """Each of a thousand uploads and downloads of mixed sizes carries its own values."""
    sent = [torch.rand(size) for size in (1, 33, 1024, 4099) * 256]
    placed = [values.to(device) for values in sent]
    oracle.assert_equal(placed, sent, "the transfers")


@level("quick")
def test_element_writes_keep_their_own_values(oracle):
    """Numbers assigned to single elements, one straight after another, each land in their own place."""

    def assign(x):
        for place in range(12):
            x[place % 3, place // 3] = place + 1
        return x

    oracle.compare(assign, torch.zeros(3, 5), exact=True)
    oracle.compare(assign, torch.zeros(3, 5, dtype=torch.int64), exact=True)


def test_copy_between_parts_of_one_tensor(oracle):
    """One part of a tensor can be copied to another part of the same tensor."""

    def copying(target, source):
        def compute(x):
            x[target] = x[source]
            return x

        return compute

    moves = {
        "rows": copying(slice(0, 2), slice(2, 4)),
        "columns": copying((..., 4), (..., 1)),
        "interleaved": copying((..., slice(0, None, 2)), (..., slice(1, None, 2))),
    }
    compare_each(oracle, moves, numbered(*BASE_SHAPE), exact=True)
