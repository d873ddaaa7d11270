"""What a parent asks a worker about checks, and the replies."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any

from torchvet.results.vocabulary import Level, Outcome
from torchvet.worker.link import Request

# Characters. A line of the results file must stay bounded.
MOST_SYMPTOM_SCRIPT = 2**15
NOT_ASKED_TO_FILL = "it fills the device's memory, so it runs only with --fill-memory"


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
    # As in a check's record. Each symptom is the fields of a `Symptom`.
    symptoms: list[dict[str, Any]] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    right_calls: list[str] = field(default_factory=list)


@dataclass
class Explanation:
    symptoms: list[dict[str, Any]]


@dataclass
class Listing:
    # The fields of each check, or of each of OpInfo's entries.
    rows: list[list[Any]]
    errors: list[str]


@dataclass
class Health:
    is_sound: bool


@dataclass
class ListChecks(Request[Listing]):
    pass


@dataclass
class ListEntries(Request[Listing]):
    pass


@dataclass
class CheckHealth(Request[Health]):
    pass


@dataclass
class RunCheck(Request[Verdict]):
    id: str
    seed: int
    # The workers that run at once, and so share the cores.
    workers: int
    # The fields of an `Order` of the examiner, apart from its seed.
    order: dict[str, Any] = field(default_factory=dict)


@dataclass
class Explain(Request[Explanation]):
    """Find the causes of the last check's symptoms. It is asked apart, so that a crash here costs no verdict."""


def labelled(name: str, label: str | None) -> str:
    """With several backends each becomes the first parameter of its checks, to keep node ids apart."""
    if label is None:
        return name
    return name.replace("[", f"[{label}-", 1) if "[" in name else f"{name}[{label}]"
