"""Reading results files, and the one rule by which their records merge."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from torchvet.errors import TorchvetError
from torchvet.results.records import (
    FORMAT,
    BackendRecord,
    BenchRecord,
    CheckRecord,
    EndRecord,
    Record,
    RunRecord,
)
from torchvet.results.text import first_problem, read_text
from torchvet.results.vocabulary import Outcome


@dataclass
class Run:
    start: RunRecord
    records: list[BackendRecord | CheckRecord | BenchRecord] = field(default_factory=list)
    ended: bool = False


@dataclass
class DeviceResults:
    """All that is known of one device under one set of versions."""

    backend: BackendRecord
    checks: dict[str, CheckRecord] = field(default_factory=dict)
    benches: dict[tuple[str, int, str, str], BenchRecord] = field(default_factory=dict)
    planned: Counter[str] = field(default_factory=Counter)
    cut_short: bool = False

    def add(self, check: CheckRecord) -> None:
        if check.outcome != "notrun" or check.id not in self.checks:
            self.checks[check.id] = check

    def outcomes_by_area(self) -> dict[str, Counter[Outcome]]:
        """Planned checks that left no record count as `notrun`."""
        areas: dict[str, Counter[Outcome]] = {area: Counter() for area in self.planned}
        for check in self.checks.values():
            areas.setdefault(check.area, Counter())[check.outcome] += 1
        for area, counts in areas.items():
            if (unrecorded := self.planned[area] - counts.total()) > 0:
                counts["notrun"] += unrecorded
        return areas


@dataclass
class ResultsFile:
    runs: list[Run]
    # The last line was written only in part, and is left out.
    cut_off: bool


@cache
def _validator() -> TypeAdapter[Record]:
    return TypeAdapter(Record)


def read_results(path: Path) -> ResultsFile:
    lines = read_text(path, "results file").split("\n")
    runs: dict[str, Run] = {}
    cut_off = False
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            fields = json.loads(line)
        except (ValueError, RecursionError) as error:
            if runs and number == len(lines):
                cut_off = True
                break
            problem = "is damaged" if runs else "is not the start of a torchvet results file"
            raise TorchvetError(f"{where} {problem}: it is not JSON") from error
        record = _validate(fields, where, first=not runs)
        if isinstance(record, RunRecord):
            runs.setdefault(record.run, Run(record))
        elif record.run not in runs:
            raise TorchvetError(f"{where} belongs to run {record.run!r}, which has no 'run' record before it")
        elif isinstance(record, EndRecord):
            runs[record.run].ended = True
        else:
            runs[record.run].records.append(record)
    if not runs:
        raise TorchvetError(f"results file {path} is empty")
    return ResultsFile(list(runs.values()), cut_off)


def _validate(fields: object, where: str, *, first: bool) -> Record:
    if isinstance(fields, dict) and fields.get("type") == "run":
        if isinstance(fields.get("format"), int) and fields["format"] > FORMAT:
            raise TorchvetError(
                f"{where} has format {fields['format']}; this torchvet reads up to {FORMAT}: upgrade it"
            )
    elif first:
        raise TorchvetError(f"{where} is not the start of a torchvet results file: it is no 'run' record")
    try:
        return _validator().validate_python(fields)
    except ValidationError as error:
        raise TorchvetError(f"{where} is damaged: {first_problem(error)}") from error


def results_files(paths: Iterable[Path]) -> Iterator[Path]:
    """The files named, and the .jsonl files in the folders named."""
    for path in paths:
        found = sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]
        if not found:
            raise TorchvetError(f"folder {path} holds no .jsonl results file")
        yield from found


def merge(runs: Iterable[Run]) -> list[DeviceResults]:
    """Group records by device id. For each check the latest run wins, but `notrun` replaces nothing."""
    runs = sorted(runs, key=lambda run: run.start.started)
    resumed = {(run.start.resumes, record.device) for run in runs for record in run.records}
    devices: dict[str | None, DeviceResults] = {}
    for run in runs:
        for record in run.records:
            if isinstance(record, BackendRecord):
                device = devices.setdefault(record.device, DeviceResults(record))
                device.backend = record
                device.planned |= Counter(record.planned)
                device.cut_short |= not run.ended and (run.start.run, record.device) not in resumed
            elif record.device not in devices:
                raise TorchvetError(f"run {record.run} has results for {record.backend} but no 'backend' record")
            elif isinstance(record, CheckRecord):
                devices[record.device].add(record)
            else:
                key = (record.workload, record.size, record.mode, record.precision)
                devices[record.device].benches[key] = record
    return list(devices.values())
