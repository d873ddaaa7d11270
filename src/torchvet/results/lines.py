"""From the lines of a results file to records, one at a time."""

from __future__ import annotations

import json
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from torchvet.errors import TorchvetError
from torchvet.results import limits
from torchvet.results.records import FORMAT, CheckRecord, Record
from torchvet.results.text import first_problem, map_text, open_text, printable

_WHAT = "results file"


class CutOff(Exception):
    """The last line was written only in part."""


def numbered_records(path: Path) -> Iterator[tuple[int, Record]]:
    limits.size_of(path, _WHAT, limits.RESULTS_FILE_BYTES)
    CheckRecord.model_rebuild()
    parse_check = CheckRecord.__pydantic_validator__.validate_json
    started = False
    with open_text(path, _WHAT) as file:
        lines = iter(partial(file.readline, limits.LINE_CHARACTERS), "")
        for number, line in enumerate(lines, start=1):
            # Nearly every line is a sound check, and needs none of the care below.
            if started and '"check"' in line and len(line) < limits.LINE_CHARACTERS:
                try:
                    yield number, parse_check(line)
                    continue
                except ValidationError:
                    pass
            if record := _with_care(line, f"{path}, line {number}", started, rest=lines):
                started = True
                yield number, record


def _with_care(line: str, where: str, started: bool, rest: Iterator[str]) -> Record | None:
    if len(line) >= limits.LINE_CHARACTERS:
        raise TorchvetError(f"{where} is over the limit of {limits.in_words(limits.LINE_CHARACTERS)} for a line")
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
