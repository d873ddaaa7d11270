"""Tiers of version 1: lists of checks that must all pass. `assessment.py` builds version 2 on them."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

from torchvet.results.records import BackendRecord, CheckRecord
from torchvet.results.vocabulary import TIERS, Outcome

# These say nothing about the backend.
SILENT: tuple[Outcome, ...] = ("skip", "error", "notrun")
_OF_EVERY_STEP = (
    *("training::", "autocast::", "multidevice::", "streams::", "memory::", "dataloader::"),
    *("tensors::test_float32_", "tensors::test_copy_is_a_snapshot"),
)


@dataclass(frozen=True)
class TierResult:
    name: str
    # The tier's checks that did not pass.
    blockers: dict[str, Outcome]
    is_cpu_alias: bool = False

    @property
    def earned(self) -> bool:
        return not (self.blockers or self.is_cpu_alias)

    @property
    def status(self) -> Literal["earned", "not earned", "not established"]:
        if self.earned:
            return "earned"
        return "not established" if all(outcome in SILENT for outcome in self.blockers.values()) else "not earned"


@cache
def _definitions() -> dict[str, Any]:
    definitions: dict[str, Any] = json.loads(Path(__file__).with_suffix(".json").read_text(encoding="utf-8"))
    return definitions


def version() -> int:
    return int(_definitions()["version"])


def members(tier: str) -> list[str]:
    definition = _definitions()["tiers"][tier]
    return [*(members(definition["builds_on"]) if "builds_on" in definition else ()), *definition["checks"]]


def steps(tier: str) -> list[str]:
    """The members that run whole models and optimizers, or that every step relies on."""
    return [name for name in members(tier) if name.startswith(_OF_EVERY_STEP)]


def assess(backend: BackendRecord, checks: Mapping[str, CheckRecord]) -> dict[str, TierResult]:
    """From outcomes alone: a failure that a baseline expects still blocks."""
    return assess_outcomes(backend, {name: checks[name].outcome for name in all_members() if name in checks})


def is_refused_essential(check: CheckRecord) -> bool:
    """Whether the backend lacks something that ordinary training needs. No check of that tier is optional."""
    return check.outcome == "unsupported" and check.id in members("training")


def all_members() -> set[str]:
    return {name for tier in TIERS for name in members(tier)}


def assess_outcomes(backend: BackendRecord, known: Mapping[str, Outcome]) -> dict[str, TierResult]:
    results = {}
    for tier in TIERS:
        outcomes = {name: known.get(name, "notrun") for name in members(tier)}
        blockers: dict[str, Outcome] = {name: outcome for name, outcome in outcomes.items() if outcome != "pass"}
        results[tier] = TierResult(tier, blockers, backend.is_cpu_alias)
    return results
