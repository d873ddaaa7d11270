"""What was rerouted, and the time that it took."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from torchvet.results.text import on_one_line
from torchvet.results.units import with_prefix


class Detour(NamedTuple):
    operator: str
    # Empty if no route was right.
    route: str
    why: str


@dataclass
class Cost:
    calls: int = 0
    seconds: float = 0.0
    _began: float = 0.0

    def start(self, *_: object) -> None:
        self._began = time.perf_counter()

    def stop(self, *_: object) -> None:
        self.seconds += time.perf_counter() - self._began


class Costs:
    def __init__(self) -> None:
        self.by_detour: dict[Detour, Cost] = defaultdict(Cost)
        self.checking_seconds = 0.0
        self._began = time.perf_counter()

    def timed(self, detour: Detour, call: Callable[[], Any]) -> Any:
        """Make the call, and count its time in both passes."""
        cost, first_node = self.by_detour[detour], torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]
        cost.calls += 1
        cost.start()
        result = call()
        cost.stop()
        made = range(first_node, torch.autograd._get_sequence_nr())  # type: ignore[attr-defined]
        pending: set[Any] = {one.grad_fn for one in tree_leaves(result) if isinstance(one, Tensor)} if made else set()
        seen: set[Any] = {None}
        while pending := {node for node in pending - seen if node._sequence_nr() in made}:
            seen |= pending
            for node in pending:
                node.register_prehook(cost.start)
                node.register_hook(cost.stop)
            pending = {later for node in pending for later, _ in node.next_functions}
        return result

    def lines(self) -> list[str]:
        """The slowest first."""
        if not self.by_detour:
            return []
        lines = [f"In {with_prefix(time.perf_counter() - self._began, 's')}, these calls needed another route:"]
        for (operator, route, why), cost in sorted(self.by_detour.items(), key=lambda item: -item[1].seconds):
            calls = f"{cost.calls:,} call{'s' * (cost.calls != 1)} of {operator}"
            took = f"ran {route}, in {with_prefix(cost.seconds, 's')}"
            lines.append(on_one_line(f"  {calls} {took if route else 'had no route that is right'}. {why}."))
        checking = f"Checking the routes took {with_prefix(self.checking_seconds, 's')}."
        return lines + [checking] * bool(self.checking_seconds)
