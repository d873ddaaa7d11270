"""Defects that need conditions to meet, such as half precision and groups. docs/operators.md lists the options."""

import pytest

from torchvet.checks import level
from torchvet.testing.combinations import FAMILIES

each_family = pytest.mark.parametrize("name", sorted(FAMILIES))


@each_family
def test_pairs(examiner, backend, name):
    """The operator is right for every pair of values of its options, which include dtype, layout, size and pass."""
    examiner.examine(FAMILIES[name].calls(backend, 2, examiner.seed))


@level("full")
@each_family
def test_triples(examiner, backend, name):
    """The operator is right for every three values of its options."""
    examiner.examine(FAMILIES[name].calls(backend, 3, examiner.seed))
