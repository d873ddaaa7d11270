"""Defects that need conditions to meet, such as half precision and groups. docs/operators.md lists the options."""

from itertools import chain

import pytest

from torchvet.checks import level
from torchvet.testing.combinations import FAMILIES

ON_EMPTY_BATCHES = {
    "elementwise": "add sub mul div pow comparisons updates activations smooth-activations functions roots to",
    "reductions": "sum mean any all cumsum softmax log_softmax sort masks cat stack",
    "layers": "mm addmm conv1d conv2d conv_transpose2d max_pool2d avg_pool2d layer_norm group_norm pad nearest",
}
each_family = pytest.mark.parametrize("name", sorted(FAMILIES))


@each_family
def test_pairs(examiner, backend, name):
    """The operator is right for every pair of values of its options, which include dtype, layout, size and pass."""
    family, seed = FAMILIES[name], examiner.seed
    examiner.examine(
        chain(family.twins(backend, seed), family.calls(backend, 2, seed), family.crossings(backend, seed))
    )


@pytest.mark.parametrize("group", ON_EMPTY_BATCHES)
def test_empty_batches(examiner, backend, group):
    """Both passes take a batch of no rows, and give the CPU's empty results and zero gradients."""
    families = map(FAMILIES.get, ON_EMPTY_BATCHES[group].split())
    examiner.examine(call for family in families for call in family.on_empty_batches(backend, examiner.seed))


@level("full")
@each_family
def test_triples(examiner, backend, name):
    """The operator is right for every three values of its options."""
    examiner.examine(FAMILIES[name].calls(backend, 3, examiner.seed))
