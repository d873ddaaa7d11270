"""Hypothesis, for checks in which the order of operations matters, and for generated calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import hypothesis
import torch
from hypothesis.stateful import RuleBasedStateMachine, run_state_machine_as_test
from hypothesis.strategies import SearchStrategy

from torchvet.worker.link import tick

_Example = TypeVar("_Example")


def explore(machine: Callable[[], RuleBasedStateMachine], sequences: int = 25, steps: int = 12) -> None:
    """Try random sequences of the machine's rules, drawn from the check's seed.

    A failure is shrunk, and the shortest sequence found is in its message.
    """

    def start() -> RuleBasedStateMachine:
        tick()
        return machine()

    settings = hypothesis.settings(
        max_examples=sequences,
        stateful_step_count=steps,
        database=None,
        deadline=None,  # a slow device is not a broken one
        derandomize=False,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_state_machine_as_test(hypothesis.seed(torch.initial_seed())(start), settings=settings)  # type: ignore[arg-type]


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
