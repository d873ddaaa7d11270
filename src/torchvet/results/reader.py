"""Reading results files, and the one rule by which their records merge."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from torchvet.errors import TorchvetError
from torchvet.results.records import (
    FORMAT,
    BackendRecord,
    BenchRecord,
    CheckRecord,
    DeviceRecord,
    DiagnosisRecord,
    EndRecord,
    FindingRecord,
    Record,
    RunRecord,
    TimedCall,
)
from torchvet.results.text import first_problem, map_text, printable
from torchvet.results.text_files import open_text, size_of
from torchvet.results.units import format_size
from torchvet.results.vocabulary import CALLS, SEVERITY, Outcome, extent_of

# How much is read. A full run of one backend is about 25,000 checks in 30 MB.
LINE_CHARACTERS = 16 * 2**20
RESULTS_FILE_BYTES = 2 * 2**30
ALL_RESULTS_BYTES = 4 * 2**30
RESULTS_FILES = 10_000

# A bench's workload, size, mode and precision.
RungKey = tuple[str, int, str, str]
_WHAT = "results file"


@dataclass
class Run:
    start: RunRecord
    records: list[DeviceRecord] = field(default_factory=list)
    ended: bool = False


@dataclass
class Diagnosis:
    """What the doctor found in one job."""

    summary: DiagnosisRecord
    findings: list[FindingRecord]


@dataclass
class DeviceResults:
    """All that is known of one device under one set of versions."""

    backend: BackendRecord
    checks: dict[str, CheckRecord] = field(default_factory=dict)
    benches: dict[RungKey, BenchRecord] = field(default_factory=dict)
    # The latest for each precision.
    timed_calls: dict[str, list[TimedCall]] = field(default_factory=dict)
    # The latest for each job.
    diagnoses: dict[str, Diagnosis] = field(default_factory=dict)
    planned: Counter[str] = field(default_factory=Counter)
    cut_short: bool = False
    # The earliest first.
    runs: list[RunRecord] = field(default_factory=list)

    def add(self, check: CheckRecord) -> None:
        """Of the attempts of one run the worst stands. A later run replaces them, unless it shows less."""
        before = self.checks.get(check.id)
        if before and before.run == check.run:
            replaces = SEVERITY.index(check.outcome) >= SEVERITY.index(before.outcome)
        else:
            replaces = not before or extent_of(check.outcome) >= extent_of(before.outcome)
        if replaces:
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


def read_results(path: Path, take_check: Callable[[CheckRecord], None] | None = None) -> ResultsFile:
    """With `take_check`, checks go to it as they are read, and the runs keep none."""
    runs: dict[str, Run] = {}
    introduced: set[tuple[str, str | None]] = set()
    cut_off = False
    try:
        for number, record in numbered_records(path):
            if type(record) is CheckRecord and (record.run, record.device) in introduced:
                (take_check or runs[record.run].records.append)(record)
            elif isinstance(record, RunRecord):
                runs.setdefault(record.run, Run(record))
            elif record.run not in runs:
                raise _orphan(path, number, f"run {record.run!r}, which has no 'run' record")
            elif isinstance(record, EndRecord):
                runs[record.run].ended = True
            elif record.device is None:
                raise TorchvetError(f"{path}, line {number} is damaged: it has no 'device' id")
            elif isinstance(record, BackendRecord) or (record.run, record.device) in introduced:
                introduced.add((record.run, record.device))
                runs[record.run].records.append(record)
            else:
                raise _orphan(path, number, f"device {record.device!r}, which has no 'backend' record")
    except CutOff:
        cut_off = True
    if not runs:
        raise TorchvetError(f"results file {path} is empty")
    return ResultsFile(list(runs.values()), cut_off)


def _orphan(path: Path, number: int, owner: str) -> TorchvetError:
    return TorchvetError(f"{path}, line {number} belongs to {owner} before it")


def read_runs(
    paths: Sequence[Path], warn: Callable[[str], None], take_check: Callable[[CheckRecord], None] | None = None
) -> list[Run]:
    """The runs in some files and folders."""
    runs = []
    for path in results_files(paths):
        file = read_results(path, take_check)
        if file.cut_off:
            warn(f"the last line of {path} is cut off, and left out.")
        runs += file.runs
    return runs


def results_files(paths: Iterable[Path]) -> list[Path]:
    """The files named, and the .jsonl files in the folders named, each once."""
    files: dict[Path, Path] = {}
    for path in paths:
        inside = (one for one in path.rglob("*.jsonl") if not one.is_dir())
        found = sorted(islice(inside, RESULTS_FILES + 1)) if path.is_dir() else [path]
        if not found:
            raise TorchvetError(f"folder {path} holds no .jsonl results file")
        files |= {one.resolve(): one for one in found}
        if len(files) > RESULTS_FILES:
            raise TorchvetError(f"with {path}, the results are over the limit of {RESULTS_FILES:,} files")
    total = sum(size_of(path, "results file", RESULTS_FILE_BYTES) for path in files.values())
    if total > ALL_RESULTS_BYTES:
        most = format_size(ALL_RESULTS_BYTES)
        raise TorchvetError(f"together, the {len(files)} results files are over the limit of {most}")
    return list(files.values())


def in_order(runs: Iterable[Run]) -> list[Run]:
    return sorted(runs, key=lambda run: (run.start.started, run.start.run))


def merge(runs: Iterable[Run]) -> list[DeviceResults]:
    """Group records by device id. For each check the latest run wins, but `notrun` replaces nothing."""
    runs = in_order(runs)
    resumed = {(run.start.resumes, record.device) for run in runs for record in run.records}
    # A copy of a file that was taken while it was written does not make the run one that was cut short.
    ended = {run.start.run for run in runs if run.ended}
    devices: dict[str | None, DeviceResults] = {}
    for run in runs:
        for record in run.records:
            if isinstance(record, BackendRecord):
                device = devices.setdefault(record.device, DeviceResults(record))
                device.backend = record
                device.runs.append(run.start)
                device.planned |= Counter(record.planned)
                device.cut_short |= run.start.run not in ended and (run.start.run, record.device) not in resumed
            elif isinstance(record, CheckRecord):
                devices[record.device].add(record)
            elif isinstance(record, DiagnosisRecord):
                findings = [one for one in run.records if isinstance(one, FindingRecord)]
                devices[record.device].diagnoses[record.job] = Diagnosis(record, findings)
            elif isinstance(record, BenchRecord) and record.workload == CALLS:
                devices[record.device].timed_calls |= (
                    {record.precision: record.timed_calls} if record.timed_calls else {}
                )
            elif isinstance(record, BenchRecord):
                key = (record.workload, record.size, record.mode, record.precision)
                before = devices[record.device].benches.get(key)
                # A later run that did not get as far says nothing about a defect.
                if not (before and before.reproduced and record.failure and not record.reproduced):
                    devices[record.device].benches[key] = record
    return list(devices.values())


class CutOff(Exception):
    """The last line was written only in part."""


def numbered_records(path: Path) -> Iterator[tuple[int, Record]]:
    size_of(path, _WHAT, RESULTS_FILE_BYTES)
    CheckRecord.model_rebuild()
    parse_check = CheckRecord.__pydantic_validator__.validate_json
    started = False
    with open_text(path, _WHAT) as file:
        lines = iter(partial(file.readline, LINE_CHARACTERS), "")
        for number, line in enumerate(lines, start=1):
            # Nearly every line is a sound check, and needs none of the care below.
            if started and '"check"' in line and len(line) < LINE_CHARACTERS:
                try:
                    yield number, parse_check(line)
                    continue
                except ValidationError:
                    pass
            if record := _with_care(line, f"{path}, line {number}", started, rest=lines):
                started = True
                yield number, record


def _with_care(line: str, where: str, started: bool, rest: Iterator[str]) -> Record | None:
    if len(line) >= LINE_CHARACTERS:
        raise TorchvetError(f"{where} is over the limit of {format_size(LINE_CHARACTERS)} for a line")
    # Files that were joined end to end have a BOM in the middle.
    if not (text := line.removeprefix("\ufeff").strip()):
        return None
    try:
        text.encode()
        fields = map_text(json.loads(text), printable)
    except (ValueError, RecursionError) as error:
        if started and (not line.endswith("\n") or (_stops_early(text) and not any(map(str.strip, rest)))):
            raise CutOff from None
        problem = "is damaged" if started else "is not the start of a torchvet results file"
        kind = "UTF-8 or UTF-16 text" if isinstance(error, UnicodeError) else "JSON"
        raise TorchvetError(f"{where} {problem}: it is not {kind}") from error
    if isinstance(fields, dict) and fields.get("type") == "run":
        if isinstance(found := fields.get("format"), int) and found > FORMAT:
            raise TorchvetError(f"{where} has format {found}; this torchvet reads up to {FORMAT}: upgrade it")
    elif not started:
        raise TorchvetError(f"{where} is not the start of a torchvet results file: it is no 'run' record")
    try:
        return _validator().validate_python(fields)
    except ValidationError as error:
        raise TorchvetError(f"{where} is damaged: {first_problem(error)}") from error


def _stops_early(text: str) -> bool:
    """Whether it is the beginning of a record. Saving a file again gives even such a line its newline."""
    try:
        from_json(text.encode(errors="replace"))
    except ValueError as error:
        return text.startswith("{") and str(error).startswith("EOF")
    return False


@cache
def _validator() -> TypeAdapter[Record]:
    return TypeAdapter(Record)
