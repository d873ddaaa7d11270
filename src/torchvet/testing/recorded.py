"""The file of the calls that real models make. `nox -s record-models` writes it."""

from __future__ import annotations

import gzip
import json
from collections.abc import Mapping, Sequence
from functools import cache

from torchvet.bundled import CONFORMANCE
from torchvet.calls.description import CallSpec, from_json, to_json

# JSON lines: the versions that recorded it; the names of the cases; each case's calls, by number; then the calls.
PATH = CONFORMANCE / "models" / "calls.jsonl.gz"
_FORMAT = 1


def cases() -> list[str]:
    """MODEL-MODE-PRECISION. Each worker collects these, so the calls are not read."""
    with gzip.open(PATH, "rt", encoding="utf-8") as file:
        file.readline()
        return list(json.loads(file.readline()))


def calls_of(case: str) -> list[CallSpec]:
    numbers, lines = _read()
    return [from_json(json.loads(lines[number])) for number in numbers[case]]


@cache
def _read() -> tuple[dict[str, list[int]], list[bytes]]:
    _, names, numbers, *lines = gzip.decompress(PATH.read_bytes()).splitlines()
    return dict(zip(json.loads(names), json.loads(numbers), strict=True)), lines


def write(recordings: Mapping[str, Sequence[CallSpec]], versions: Mapping[str, str]) -> None:
    lines: dict[str, int] = {}
    numbers = [
        list(dict.fromkeys(lines.setdefault(json.dumps(to_json(spec)), len(lines)) for spec in calls))
        for calls in recordings.values()
    ]
    head = map(json.dumps, ({"format": _FORMAT, "versions": versions}, list(recordings), numbers))
    PATH.write_bytes(gzip.compress("\n".join([*head, *lines]).encode(), mtime=0))
