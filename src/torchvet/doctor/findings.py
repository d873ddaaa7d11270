"""A finding, before it is written down."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from torchvet.results.vocabulary import Cause, FindingKind

_MOST_POINTS = 30


@dataclass
class Finding:
    kind: FindingKind
    where: str
    cause: Cause
    message: str
    evidence: list[str]
    remedy: str
    # Whether the job cannot be run or trusted like this.
    blocking: bool = False
    reproducer: str = ""
    measured: dict[str, Any] = field(default_factory=dict)


def curve(name: str, along: str, points: Sequence[Any]) -> dict[str, Any]:
    """Few enough points for a record. It ends on the last."""
    return {"name": name, "along": along, "points": list(points[:: -math.ceil(len(points) / _MOST_POINTS) or -1][::-1])}
