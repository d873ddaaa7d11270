"""The matrix of backends by area, as Markdown."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from torchvet.errors import clipped
from torchvet.report import wording
from torchvet.results import tiers
from torchvet.results.reading import DeviceResults
from torchvet.results.text import printable
from torchvet.results.vocabulary import TIERS, WENT_WRONG, Outcome, area_order

_MOST_FAILURES = 50


def matrix(devices: Sequence[DeviceResults]) -> str:
    sections = [["# torchvet matrix"], _conformance(devices), _speed(devices), *map(_details, devices)]
    return "\n\n".join(text for section in sections if (text := "\n".join(section))) + "\n"


def _conformance(devices: Sequence[DeviceResults]) -> Iterator[str]:
    outcomes = [device.outcomes_by_area() for device in devices]
    earned = [tiers.assess(device.checks) for device in devices]
    rows = [
        ["Device", *(_text(device.backend.device_name or "none") for device in devices)],
        ["torch", *(_text(device.backend.versions.get("torch", "unknown")) for device in devices)],
        ["Run", *map(_state, devices)],
        *([f"Tier: {name}", *(results[name].status for results in earned)] for name in TIERS),
    ]
    for area in sorted({area for areas in outcomes for area in areas}, key=area_order):
        rows.append([_text(area), *(_cell(areas.get(area)) for areas in outcomes)])
    yield from _table(["", *map(_title, devices)], rows)
    yield f"\nOnly **pass** counts as a pass. Tiers are those of version {tiers.version()}."


def _speed(devices: Sequence[DeviceResults]) -> Iterator[str]:
    timed = [device for device in devices if device.benches]
    if not timed:
        return
    yield "## Speed against the CPU\n"
    yield "The CPU's time over the device's, with its interval. Above 1 the device is faster.\n"
    rows = [
        [
            _text("{0} {2}, {3}, size {1}".format(*key)),
            *(_text(wording.speed(device.benches[key])) if key in device.benches else "not run" for device in timed),
        ]
        for key in sorted({key for device in timed for key in device.benches})
    ]
    yield from _table(["Workload", *map(_title, timed)], rows)


def _details(device: DeviceResults) -> Iterator[str]:
    failures = [check for check in device.checks.values() if check.outcome in WENT_WRONG]
    if not device.backend.available:
        yield f"## {_title(device)} is unavailable\n\n{_text(device.backend.reason.partition(chr(10))[0])}"
    elif failures:
        yield f"## What went wrong on {_title(device)}\n\n{_text(wording.introduce(device.backend))}\n"
        rows = [
            [_text(check.id), check.outcome, _text(check.message.partition("\n")[0])]
            for check in failures[:_MOST_FAILURES]
        ]
        yield from _table(["Check", "Outcome", "What happened"], rows)
        if len(failures) > _MOST_FAILURES:
            yield f"\nThe results file has {len(failures) - _MOST_FAILURES} more."


def _title(device: DeviceResults) -> str:
    return _text(wording.title(device.backend))


def _state(device: DeviceResults) -> str:
    if not device.backend.available:
        return "**unavailable**"
    return "**cut short**" if device.cut_short else "finished"


def _cell(counts: Counter[Outcome] | None) -> str:
    if not counts:
        return "not run"
    return f"**{wording.tally(counts)}**" if WENT_WRONG & counts.keys() else wording.tally(counts)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    for cells in (header, ["---"] * len(header), *rows):
        yield f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    """Text from a backend, on one line and with nothing left that Markdown or HTML would act on."""
    line = clipped(" ".join(printable(text).split()))
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is no emphasis, and check ids read better without the backslashes.
    return re.sub(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", line)
