"""The matrix: everything in some results files, merged into columns and counted by area."""

from __future__ import annotations

import gc
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic_core import to_json

from torchvet.analysis import tiers
from torchvet.analysis.assessment import Assessment
from torchvet.analysis.columns import Column, columns_of
from torchvet.analysis.defects import Result
from torchvet.backend.registry import ALIASES
from torchvet.errors import TorchvetError
from torchvet.results import cases
from torchvet.results.reader import DeviceResults, Run, in_order, merge, read_runs
from torchvet.results.records import BackendRecord, CheckRecord
from torchvet.results.text import printable
from torchvet.results.vocabulary import OUTCOMES, SEVERITY, WENT_WRONG, Outcome, area_order, extent_of

State = Literal["finished", "incomplete", "cut short", "unavailable", "broken", "wrong", "no results"]
_BATCH = 500
_TEXTS = ("run", "device", "backend", "id", "area", "outcome", "baseline", "message", "promise", "reproducer")
_NUMBERS = {"duration": "d", "seed": "q", "attempt": "q"}
_FIELDS = attrgetter(*_TEXTS, *_NUMBERS, "reproduced", "measured", "symptoms", "fingerprints")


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
        return {column: tiers.assess_outcomes(column.backend, known[column.name]) for column in self.columns}

    @cached_property
    def assessments(self) -> dict[Column, Assessment]:
        ids = self.checks["id"]
        needed = [one for one in ids.cat.categories if one.startswith(cases.RECORDED)]
        rows = self.checks[(self.checks["outcome"] != "pass") | ids.isin({*needed, *tiers.all_members()})]
        results: dict[str, list[Result]] = {column.name: [] for column in self.columns}
        for name, *fields in zip(*(rows[name].tolist() for name in ("column", *Result._fields)), strict=True):
            results[name].append(Result(*fields))
        return {column: Assessment(column.backend, results[column.name]) for column in self.columns}

    def state(self, column: Column) -> State:
        if not column.runs:
            return "no results"
        if (state := column.backend.state) != "available":
            return "unavailable" if state == "absent" else state
        if column.cut_short:
            return "cut short"
        is_empty = not (self.total(column) or column.benches or column.diagnoses)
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
        """`cases.support_map` for every column at once, with the check that decided each entry."""
        known = [cases.map_entry(check) for check in self.checks["id"].cat.categories]
        # A family of combinations shares the row of OpInfo's entry for its function.
        layers = {one[0] for one in known if one and one[0].startswith("nn.functional.")}
        known = [
            (layer, one[1])
            if one and one[1] == cases.COMBINED and (layer := f"nn.functional.{one[0]}") in layers
            else one
            for one in known
        ]
        names, dtypes = (pd.Categorical([one and one[part] for one in known]) for part in (0, 1))
        rows = self.checks.loc[self.checks["support"] != "", ["column", "support", "id", "outcome"]]
        codes = rows["id"].cat.codes.to_numpy()
        rows = rows.assign(
            operator=names.take(codes),
            dtype=dtypes.take(codes),
            support=rows["support"].cat.set_categories(cases.SUPPORT, ordered=True),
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


class _Texts(dict[str | None, int]):
    """One column. Each text is kept once, and made safe to show once."""

    def __init__(self) -> None:
        super().__init__()
        self.codes = array("i")
        self._safe: dict[str, int] = {}

    def __missing__(self, text: str | None) -> int:
        code = self[text] = self._safe.setdefault(printable(text or ""), len(self._safe))
        return code

    def add(self, texts: Sequence[str | None]) -> None:
        self.codes.extend(map(self.__getitem__, texts))

    def column(self) -> pd.Categorical[str]:
        return _categorical(np.asarray(self.codes), list(self._safe))


class CheckTable:
    def __init__(self) -> None:
        self._waiting: list[CheckRecord] = []
        self._texts = {name: _Texts() for name in (*_TEXTS, "support")}
        self._numbers: dict[str, array[Any]] = {name: array(kind) for name, kind in _NUMBERS.items()}
        self._reproduced: list[bool | None] = []
        # As JSON, which takes a third of the memory and is what the page needs.
        self._measured: list[bytes] = []
        self._objects: dict[str, list[object]] = {"symptoms": [], "fingerprints": [], "falls_back": []}

    def add(self, check: CheckRecord) -> None:
        self._waiting.append(check)
        if len(self._waiting) == _BATCH:
            self._take_waiting()

    def merged(self, run_order: Mapping[str, int], column_of: Mapping[str, int], names: Sequence[str]) -> pd.DataFrame:
        """One row for each column and check. `column_of` gives each device's place among the `names`."""
        self._take_waiting()
        frame = pd.DataFrame(
            {
                **{name: texts.column() for name, texts in self._texts.items()},
                **{name: np.asarray(numbers) for name, numbers in self._numbers.items()},
                "reproduced": pd.Series(self._reproduced, dtype=object),
                "measured": pd.Series(self._measured, dtype=object),
                **{name: pd.Series(values, dtype=object) for name, values in self._objects.items()},
            }
        )
        severity = _looked_up(frame["outcome"], {outcome: rank for rank, outcome in enumerate(SEVERITY)})
        ranks = pd.DataFrame(
            {
                "column": _looked_up(frame["device"], column_of),
                "device": frame["device"].cat.codes,
                "id": frame["id"].cat.codes,
                "ran": _looked_up(frame["outcome"], {outcome: extent_of(outcome) for outcome in OUTCOMES}),
                "run": _looked_up(frame["run"], run_order),
                "severity": severity,
            }
        )
        # On one device, as in `DeviceResults.add`; then, of like devices, the worst.
        of_runs = _best(ranks, ["device", "id", "run"], ["severity"])
        of_devices = _best(of_runs, ["device", "id"], ["ran", "run"])
        standing = _best(of_devices, ["column", "id"], ["severity", "run"]).sort_values("column", kind="stable")
        frame["column"] = _categorical(ranks["column"].to_numpy(), list(names))
        frame["machines_differ"] = False
        if len(standing) < len(of_devices):
            judged = of_devices[of_devices["severity"] > SEVERITY.index("skip")]
            differ = judged.groupby(["column", "id"])["severity"].transform("nunique") > 1
            frame.loc[differ.index, "machines_differ"] = differ
        frame["failed_earlier"] = False
        if len(of_devices) < len(ranks):
            went_wrong = frame["outcome"].isin(WENT_WRONG)
            ever = went_wrong.groupby([ranks["column"], ranks["id"]]).transform("any")
            frame["failed_earlier"] = ever & ~went_wrong
        return frame.take(standing.index.to_numpy()).reset_index(drop=True)

    def _take_waiting(self) -> None:
        checks, self._waiting = self._waiting, []
        if not checks:
            return
        *fields, reproduced, measured, symptoms, fingerprints = zip(*map(_FIELDS, checks), strict=True)
        for name, values in zip((*_TEXTS, *_NUMBERS), fields, strict=True):
            (self._texts[name].add if name in _TEXTS else self._numbers[name].extend)(values)
        self._texts["support"].add([cases.support(one) if one.area == cases.AREA else "" for one in checks])
        self._reproduced += reproduced
        self._objects["symptoms"] += symptoms
        self._objects["fingerprints"] += fingerprints
        self._objects["falls_back"] += [bool(figures.get("fallbacks")) for figures in measured]
        self._measured += [to_json(figures, inf_nan_mode="null") if figures else b"{}" for figures in measured]


def _categorical(codes: np.ndarray[Any, Any], texts: list[str]) -> pd.Categorical[str]:
    return pd.Categorical.from_codes(codes, pd.Index(texts, dtype=object))


def _looked_up(texts: pd.Series[Any], numbers: Mapping[Any, int]) -> np.ndarray[Any, Any]:
    return np.array([numbers[text] for text in texts.cat.categories], dtype=np.int32)[texts.cat.codes.to_numpy()]


def _best(ranks: pd.DataFrame, group: list[str], order: list[str]) -> pd.DataFrame:
    """Of each group's rows the last in that order. The rows that are left keep their own order."""
    rivals = ranks[ranks.duplicated(group, keep=False)].sort_values(order, kind="stable")
    return ranks.drop(rivals.index[rivals.duplicated(group, keep="last")])
