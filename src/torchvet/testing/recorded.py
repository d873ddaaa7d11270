"""The file of the calls that real models make. `nox -s record-models` writes it."""

from __future__ import annotations

import gzip
import json
from collections.abc import Mapping, Sequence
from functools import cache

from torchvet.calls.description import CallSpec, from_json, to_json
from torchvet.results.cases import RECORDED_PATH

_FORMAT = 1


def calls_of(case: str) -> list[CallSpec]:
    numbers, lines = _read()
    return [from_json(json.loads(lines[number])) for number in numbers[case]]


def traits_of(case: str) -> dict[str, str]:
    """What the model has beside its calls, such as tied weights, each with the first parameter that has it."""
    with gzip.open(RECORDED_PATH) as file:
        return dict(json.loads(file.readline())["traits"].get(case.partition("-")[0], {}))


@cache
def _read() -> tuple[dict[str, list[int]], list[bytes]]:
    _, names, numbers, *lines = gzip.decompress(RECORDED_PATH.read_bytes()).splitlines()
    return dict(zip(json.loads(names), json.loads(numbers), strict=True)), lines


def write(
    recordings: Mapping[str, Sequence[CallSpec]], versions: Mapping[str, str], traits: Mapping[str, object]
) -> None:
    lines: dict[str, int] = {}
    numbers = [
        list(dict.fromkeys(lines.setdefault(json.dumps(to_json(spec)), len(lines)) for spec in calls))
        for calls in recordings.values()
    ]
    head = map(json.dumps, ({"format": _FORMAT, "versions": versions, "traits": traits}, list(recordings), numbers))
    RECORDED_PATH.write_bytes(gzip.compress("\n".join([*head, *lines]).encode(), mtime=0))
