"""The memory and the pace of one phase of a script, step by step."""

from __future__ import annotations

import gc
import linecache
import re
import sys
import time
from collections.abc import Iterator
from typing import Any

from torch.utils.data import Dataset

from torchvet.backend.contract import Backend
from torchvet.calls.sources import is_users
from torchvet.doctor.inside.growth import WINDOWS, Census, Span, growth_of, is_explained, named_objects
from torchvet.doctor.inside.script_steps import outer_frames
from torchvet.doctor.inside.sites import quoted
from torchvet.memory.gauges import computing_gauges, loading_gauges
from torchvet.memory.leak_rule import EXPLAINING_SHARE
from torchvet.worker.link import Message

# Of an unbroken run of steps. A total that starts again at each epoch grows only within one.
_FIRST_CENSUS = 2
_LATER_CENSUSES = frozenset(5 * 2**doublings for doublings in range(8))
_MOST_RUNS = 3
_MOST_LINES = 3


class ScriptPhase:
    def __init__(self, backend: Backend, enough: int) -> None:
        self._enough, self.steps = enough, 0
        self._gauges = computing_gauges(backend) + loading_gauges(set())[1:]
        self._spans: list[Span] = []
        self._began = 0.0
        # The steps since the other phase last had one, and the number of such runs.
        self._run = self._runs = 0
        self._before: Census | None = None
        self._holders: list[Message] = []
        self._longest_list: Message | None = None
        self._counted_steps = 0
        self.not_finite: list[int] = []

    @property
    def is_settled(self) -> bool:
        """Growth for no cause in sight gets three times the steps, since it may be a cache filling."""
        is_clear = self.steps >= self._enough and is_explained(self._gauges, self._window, self._holders)
        return is_clear or self.steps >= WINDOWS * self._enough

    def step(self, *, continues: bool) -> None:
        """`continues` says that the step before was of this phase too."""
        self._spans += [(self._began, time.monotonic())] if continues else []
        self.steps, self._run, self._runs = self.steps + 1, self._run * continues + 1, self._runs + (not continues)
        if self.steps > WINDOWS * self._enough:  # the script goes on for its other phase
            del self._spans[WINDOWS * self._enough :]
            return
        gc.collect()
        if self.steps == 1:
            gc.freeze()  # makes collecting cheap
        for _, gauge in self._gauges:
            gauge.readings.append((self.steps, gauge.read()))
        if self._runs <= _MOST_RUNS:
            self._count()
        self._began = time.monotonic()

    def growth(self) -> Message:
        found = growth_of(self._gauges, self._window, 0, self._holders, self._spans or [(0.0, 0.0)])
        if is_short := self.steps < self._enough:
            for gauge in found["gauges"]:  # a cache has had no time to fill
                gauge["leaks"] &= sum(holder["bytes"] for holder in self._holders) >= EXPLAINING_SHARE * gauge["rate"]
        return found | {"not_finite": self.not_finite[:1], "longest_list": self._longest_list, "is_short": is_short}

    @property
    def _window(self) -> int:
        return max(1, min(self._enough, self.steps // WINDOWS))

    def _count(self) -> None:
        if self._run == _FIRST_CENSUS:
            self._before = Census(variables()).without_objects()
        elif self._before and self._run in _LATER_CENSUSES and self._run > self._counted_steps:
            objects = dict(variables())
            datasets = tuple(f"{name}." for name, value in objects.items() if isinstance(value, Dataset))
            census, self._counted_steps = Census(objects.items()), self._run
            self._longest_list = census.longest_list(datasets)
            self._holders = [
                holder
                | {"lines": _lines_that_extend(holder["name"]), "is_of_a_dataset": holder["name"].startswith(datasets)}
                for holder in census.grown_since(self._before, self._run - _FIRST_CENSUS)
            ]


def variables() -> Iterator[tuple[str, Any]]:
    """What the user's running functions, and their files, can reach."""
    frames = [frame for frame, _ in outer_frames() if is_users(frame.f_code.co_filename)]
    roots: dict[str, Any] = {}
    for frame in frames:
        for scope in (frame.f_locals, frame.f_globals):
            for name, value in list(scope.items()):
                if not name.startswith("__") and roots.setdefault(name, value) is not value:
                    roots[f"{name} of {frame.f_code.co_name}"] = value
    return named_objects(roots, "__main__")


def _lines_that_extend(name: str) -> list[str]:
    """In the user's files, found by the name that the variable or attribute has there."""
    own = re.sub(r"\[.*?\]| of \S+?(?=\.|$)", "", name).rpartition(".")[2]
    word = rf"\b{re.escape(own)}(\[.*?\])*"
    extends = re.compile(
        rf"{word}\s*(\+=|\.(append|extend|add|update|setdefault)\(|=[^=].*\b{re.escape(own)}\b)|{word}\[.*\]\s*=[^=]"
    )
    running = [frame.f_code.co_filename for frame, _ in outer_frames()]
    loaded = [vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__")]
    files = [
        one
        for one in dict.fromkeys([*running, *loaded])
        if isinstance(one, str) and is_users(one) and one.endswith(".py")
    ]
    numbered = ((file, *line) for file in files for line in enumerate(linecache.getlines(file), start=1))
    return [quoted(file, number) for file, number, text in numbered if extends.search(text.partition("#")[0])][
        :_MOST_LINES
    ]
