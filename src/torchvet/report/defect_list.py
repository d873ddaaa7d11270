"""Defects as lines of text, and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from torchvet.analysis.defects import Defect
from torchvet.errors import clipped
from torchvet.results.text import on_one_line

WORST = 5
_MOST_CHECKS = 3


def worst_defects(defects: Sequence[Defect]) -> Iterator[str]:
    if defects:
        yield f"The worst {WORST} of {len(defects):,} defects:" if len(defects) > WORST else "Defects:"
    for number, defect in enumerate(defects[:WORST], start=1):
        yield on_one_line(f"  {number}. [{defect.kind}] {clipped(defect.title, 150)} ({_reach(defect)})")


def in_full(defects: Sequence[Defect]) -> Iterator[str]:
    for number, defect in enumerate(defects, start=1):
        more = f" and {len(defect.checks) - _MOST_CHECKS:,} more" if len(defect.checks) > _MOST_CHECKS else ""
        details = {
            "Seen": clipped(defect.example.symptom.message, 200),
            "Models": ", ".join(defect.models),
            "Checks": ", ".join(defect.checks[:_MOST_CHECKS]) + more,
            "Workaround": defect.workaround,
        }
        yield on_one_line(f"{number:3}. [{defect.kind}] {defect.title}")
        yield from (on_one_line(f"     {name}: {words}") for name, words in details.items() if words)


def fields_of(defect: Defect) -> dict[str, Any]:
    names = ("title", "kind", "condition", "operators", "checks", "models", "workaround")
    return {name: getattr(defect, name) for name in names} | {"message": defect.example.symptom.message}


def _reach(defect: Defect) -> str:
    counts = {"model": len(defect.models), "check": len(defect.checks)}
    return ", ".join(f"{count:,} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)
