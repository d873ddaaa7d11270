"""Picking, placing and joining elements."""

import torch
from torch.nn import functional

from torchvet.checks import level
from torchvet.testing.samples import numbered, whole_numbers
from torchvet.testing.subcases import compare_each


@level("quick")
def test_indices_pick_the_right_elements(oracle):
    """Indexing by tensors, `gather` and embeddings pick the right elements, with repeated and negative indices."""
    lookups = {
        "rows": lambda x, at: x[at],
        "negative": lambda x, at: x[:, at - 7],
        "two dimensions": lambda x, at: x[at, :, at.flip(0)],
        "by a list": lambda x, at: x[[4, 0, 4]],
        "index_select": lambda x, at: x.index_select(2, at),
        "gather": lambda x, at: x.gather(1, at.view(1, 5, 1).expand(7, 5, 11)),
        "embedding": lambda x, at: functional.embedding(at, x[1]),
    }
    compare_each(oracle, lookups, numbered(7, 9, 11), torch.tensor([6, 0, 3, 3, 1]), exact=True)


def test_masks_decide_the_shape_of_a_result(oracle):
    """Boolean masks, `nonzero` and `unique` return as many elements as the data calls for, in order."""
    selections = {
        "mask": lambda x: x[x > 0],
        "mask of rows": lambda x: x[x[:, 0] > 0],
        "empty mask": lambda x: x[x > 999],
        "nonzero": torch.nonzero,
        "unique": lambda x: x.unique(return_counts=True),
    }
    compare_each(oracle, selections, whole_numbers(13, 79), exact=True)


def test_indexed_writes_land_in_the_right_places(oracle):
    """Assignment by index or mask, `scatter` and `index_copy` change the elements named, and no others."""

    def assign(x, where, value):
        x[where] = value
        return x

    writes = {
        "rows": lambda x, at, new: assign(x, at, new),
        "negative": lambda x, at, new: assign(x, (slice(None), at - 7), -1),
        "mask": lambda x, at, new: assign(x, x > 30, -1),
        "scatter_": lambda x, at, new: x.scatter_(0, at[:, None].expand(3, 11), new),
        "index_copy_": lambda x, at, new: x.index_copy_(0, at, new),
        "one_hot": lambda x, at, new: functional.one_hot(at, 9),
    }
    compare_each(oracle, writes, numbered(7, 11), torch.tensor([6, 0, 3]), -numbered(3, 11), exact=True)


@level("quick")
def test_repeated_indices_accumulate(oracle):
    """Accumulating writes add up every contribution when many go to the same place."""
    writes = {
        "index_add_": lambda x, at, new: x.index_add_(0, at, new),
        "scatter_add_": lambda x, at, new: x.scatter_add_(0, at[:, None].expand(-1, 3), new),
        "index_put_": lambda x, at, new: x.index_put_((at,), new, accumulate=True),
    }
    compare_each(oracle, writes, numbered(5, 3), torch.randint(5, (1031,)), whole_numbers(1031, 3) + 4, exact=True)


@level("quick")
def test_joining_and_rearranging_are_right(oracle):
    """`cat`, `stack`, `repeat`, `flip`, `roll`, padding and triangles put every element in its place."""
    operators = {
        "cat": lambda x: [torch.cat([x, -x.narrow(dim, 1, 2), x], dim) for dim in range(3)],
        "cat with an empty part": lambda x: torch.cat([x[:0], x, x[:0]]),
        "stack": lambda x: torch.stack([x, -x], -1),
        "split": lambda x: [part + 1 for part in x.split([1, 4, 2], 2)],
        "repeat": lambda x: x.repeat(2, 1, 3),
        "flip": lambda x: x.flip(0, 2),
        "roll": lambda x: x.roll(-2, 1),
        "pad": lambda x: functional.pad(x, (1, 2, 0, 3), value=-1),
        "triangles": lambda x: [x.tril(-1), x.triu(2)],
    }
    compare_each(oracle, operators, numbered(3, 5, 7), exact=True)


def test_hundreds_of_tensors_can_be_joined(oracle):
    """`cat` and `stack` keep every one of more inputs than a single kernel launch can take."""
    joins = {"cat": torch.cat, "stack": torch.stack}
    compare_each(oracle, joins, list(numbered(301, 3)), exact=True)


def test_empty_tensors_are_ordinary_operands(oracle):
    """Operators take tensors without elements, and give the empty or neutral result that the CPU gives."""
    operators = {
        "add": lambda empty, x: empty + x[0],
        "sum": lambda empty, x: [empty.sum(), empty.sum(0), empty.sum(1)],
        "all": lambda empty, x: (empty > 0).all(),
        "empty batch": lambda empty, x: empty @ x,
        "empty inner dimension": lambda empty, x: empty.T @ empty,
        "no indices": lambda empty, x: x[empty[:, 0].long()],
    }
    compare_each(oracle, operators, torch.zeros(0, 5), numbered(5, 5), exact=True)
