"""Examples from Hypothesis, as a list: the examiner numbers trials, and shrinks them without starting over."""

from __future__ import annotations

from typing import TypeVar

import hypothesis
from hypothesis.strategies import SearchStrategy

_Example = TypeVar("_Example")


def drawn(strategy: SearchStrategy[_Example], seed: int, count: int) -> list[_Example]:
    examples: list[_Example] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def keep(example: _Example) -> None:
        examples.append(example)

    keep()
    return examples
