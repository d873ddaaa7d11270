"""Calls of the operators that models lean on, with their options combined in covering arrays."""

from torchvet.testing.combinations import layers, tensors  # noqa: F401 - they register their families
from torchvet.testing.combinations.rows import FAMILIES

__all__ = ["FAMILIES"]
