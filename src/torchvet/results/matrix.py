"""The matrix: everything in some results files, merged into columns and counted by area."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import pandas as pd

from torchvet.contract.registry import ALIASES
from torchvet.errors import TorchvetError
from torchvet.results import operators, tiers
from torchvet.results.check_table import CheckTable
from torchvet.results.columns import Column, columns_of
from torchvet.results.reading import DeviceResults, Run, in_order, merge, read_runs
from torchvet.results.records import BackendRecord
from torchvet.results.vocabulary import OUTCOMES, Outcome, area_order

State = Literal["finished", "incomplete", "cut short", "unavailable", "no results"]


@dataclass
class Matrix:
    columns: list[Column]
    # A row for each column and check, those of a column together.
    checks: pd.DataFrame
    # What a reader must know, and no column shows.
    notices: list[str]

    def checks_of(self, column: Column) -> pd.DataFrame:
        place = self.columns.index(column)
        first, end = self.checks["column"].cat.codes.to_numpy().searchsorted([place, place + 1])
        return self.checks.iloc[first:end]

    @cached_property
    def counts(self) -> dict[Column, dict[str, Counter[Outcome]]]:
        """By area. Planned checks that left no record count as `notrun`."""
        by_name: dict[str, dict[str, Counter[Outcome]]] = {column.name: {} for column in self.columns}
        sizes = self.checks.groupby(["column", "area", "outcome"], observed=True).size().reset_index()
        for name, area, outcome, count in sizes.itertuples(index=False):
            by_name[name].setdefault(area, Counter())[outcome] = count
        for column in self.columns:
            for area, planned in column.planned.items():
                counts = by_name[column.name].setdefault(area, Counter())
                if (unrecorded := planned - counts.total()) > 0:
                    counts["notrun"] += unrecorded
        return {column: by_name[column.name] for column in self.columns}

    @cached_property
    def areas(self) -> list[str]:
        return sorted({area for areas in self.counts.values() for area in areas}, key=area_order)

    def total(self, column: Column) -> Counter[Outcome]:
        return sum(self.counts[column].values(), Counter[Outcome]())

    @cached_property
    def tiers(self) -> dict[Column, dict[str, tiers.TierResult]]:
        known: dict[str, dict[str, Outcome]] = {column.name: {} for column in self.columns}
        members = self.checks.loc[self.checks["id"].isin(tiers.all_members()), ["column", "id", "outcome"]]
        for name, check, outcome in members.itertuples(index=False):
            known[name][check] = outcome
        return {column: tiers.assess_outcomes(known[column.name]) for column in self.columns}

    def state(self, column: Column) -> State:
        if not column.runs:
            return "no results"
        if not column.backend.available:
            return "unavailable"
        if column.cut_short:
            return "cut short"
        is_empty = not (self.total(column) or column.benches or column.visits)
        return "incomplete" if is_empty or self.total(column)["notrun"] or column.missing_shards else "finished"

    def by_area(self) -> pd.DataFrame:
        rows = [
            (column.name, area, *(self.counts[column].get(area, Counter())[outcome] for outcome in OUTCOMES))
            for column in self.columns
            for area in self.areas
        ]
        return pd.DataFrame(rows, columns=["column", "area", *OUTCOMES])

    @cached_property
    def operators(self) -> pd.DataFrame:
        """`operators.support_map` for every column at once, with the check that decided each entry."""
        cases = [operators.case_of(check) for check in self.checks["id"].cat.categories]
        names = pd.Categorical([case.operator if case else None for case in cases])
        dtypes = pd.Categorical([case and (case.dtype or None) for case in cases])
        rows = self.checks.loc[self.checks["support"] != "", ["column", "support", "id", "outcome"]]
        codes = rows["id"].cat.codes.to_numpy()
        rows = rows.assign(
            operator=names.take(codes),
            dtype=dtypes.take(codes),
            support=rows["support"].cat.set_categories(operators.SUPPORT, ordered=True),
            skipped=rows["outcome"] == "skip",
        ).dropna(subset="dtype")
        entry = ["column", "operator", "dtype"]
        worst = rows.sort_values([*entry, "skipped", "support"]).drop_duplicates(entry)
        return worst[[*entry, "support", "id"]].reset_index(drop=True)

    @cached_property
    def support_counts(self) -> dict[Column, Counter[str]]:
        """For the columns that have checks of operators."""
        counts: dict[str, Counter[str]] = {}
        sizes = self.operators.groupby(["column", "support"], observed=True).size().reset_index()
        for name, support, count in sizes.itertuples(index=False):
            counts.setdefault(name, Counter())[support] = count
        return {column: counts[column.name] for column in self.columns if column.name in counts}


def read_matrix(paths: Sequence[Path], warn: Callable[[str], None], expected: Sequence[str] = ()) -> Matrix:
    """An `expected` backend of which there is no record still gets a column."""
    table = CheckTable()
    with _collector_paused():
        runs = in_order(read_runs(paths, warn, table.add))
    devices = merge(runs)
    present = {name.lower() for device in devices for name in (device.backend.backend, device.backend.adapter)}
    for name in sorted(set(map(_without_alias, expected)) - present):
        reason = "No results were given for this backend."
        devices.append(DeviceResults(BackendRecord(backend=name, device=name, available=False, reason=reason)))
    if not devices:
        raise TorchvetError(f"{', '.join(map(str, paths))} holds no results of any backend")
    columns = columns_of(devices)
    checks = table.merged(
        {run.start.run: place for place, run in enumerate(runs)},
        {str(device.backend.device): place for place, column in enumerate(columns) for device in column.devices},
        [column.name for column in columns],
    )
    return Matrix(columns, checks, [*_lost_runs(runs), *_replaced_defects(columns, checks)])


def _without_alias(backend: str) -> str:
    name, colon, index = backend.lower().partition(":")
    return f"{ALIASES.get(name, name)}{colon}{index}"


def _replaced_defects(columns: Sequence[Column], checks: pd.DataFrame) -> Iterator[str]:
    """The versions are the same, so it may be a flake that was run until it passed."""
    replaced = checks.loc[checks["failed_earlier"], ["column", "id"]]
    for column in columns:
        if names := replaced.loc[replaced["column"] == column.name, "id"].tolist():
            which = f"{names[0]} and {len(names) - 1:,} more" if len(names) > 1 else names[0]
            yield f"On {column.title}, a later run with the same versions replaced the failure of {which}."


def _lost_runs(runs: Sequence[Run]) -> Iterator[str]:
    """A run that died early has backends that left no record, and so have no column to say it."""
    settled = {run.start.resumes for run in runs} | {run.start.run for run in runs if run.ended}
    for run in runs:
        named = run.start.options.get("backends")
        named = named if isinstance(named, list) else []
        reached = sum(isinstance(record, BackendRecord) for record in run.records)
        if run.start.run not in settled and reached < max(1, len(named)):
            lost = ", ".join(map(str, named[reached:])) or "any backend"
            yield f"The {run.start.command} run of {run.start.started[:16]} was cut short before it reached {lost}."


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Records hold no cycles, and looking for some would take a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
