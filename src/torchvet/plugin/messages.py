"""What a worker tells its parent about checks."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any

from torchvet.results.vocabulary import Level, Outcome


@dataclass(slots=True)
class Check:
    # "area::test_name[case]". It names no file, so that checks can move between files.
    id: str
    # The same on every machine: "conformance/area/test_file.py::test_name[case]".
    nodeid: str
    line: int
    area: str
    level: Level
    promise: str
    markers: list[str]

    def location(self, name: str) -> tuple[str, int, str]:
        """Where pytest says that the check is, under its item's name."""
        return self.nodeid.partition("::")[0], self.line, name

    def fields(self) -> list[Any]:
        return [getattr(self, name) for name in self.__slots__]

    def __post_init__(self) -> None:
        # Thousands of cases share these.
        self.area, self.promise = sys.intern(self.area), sys.intern(self.promise)
        self.markers = [sys.intern(marker) for marker in self.markers]


@dataclass
class Verdict:
    outcome: Outcome
    message: str = ""
    duration: float = 0.0
    measured: dict[str, Any] = field(default_factory=dict)
    # The device no longer computes, so later checks need a fresh worker.
    poisoned: bool = False
    reproduced: bool | None = None
    reproducer: str = ""


def labelled(name: str, label: str | None) -> str:
    """With several backends each becomes the first parameter of its checks, to keep node ids apart."""
    if label is None:
        return name
    return name.replace("[", f"[{label}-", 1) if "[" in name else f"{name}[{label}]"
