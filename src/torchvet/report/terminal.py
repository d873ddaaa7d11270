"""The tables that end a run in the terminal."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchvet.report import wording
from torchvet.results import operators, tiers
from torchvet.results.reading import DeviceResults
from torchvet.results.text import printable
from torchvet.results.vocabulary import OUTCOMES, WENT_WRONG, Outcome, area_order

_STYLES: dict[Outcome, str] = {"pass": "green", "notrun": "yellow", **dict.fromkeys(WENT_WRONG, "bold red")}
_TIER_STYLES = {"earned": "green", "not earned": "red", "not established": "yellow"}


def summary(devices: Iterable[DeviceResults], *, colour: bool) -> str:
    # Everything is passed as Text, so that no backend's words are read as markup.
    output = io.StringIO()
    console = Console(file=output, force_terminal=colour, no_color=not colour, width=200, legacy_windows=False)
    for device in devices:
        if not device.backend.available:
            console.print(Text(wording.unavailability(device.backend).partition("\n")[0], "red"), soft_wrap=True)
        elif areas := device.outcomes_by_area():
            console.print(Text(wording.introduce(device.backend), "bold"), soft_wrap=True)
            console.print(_area_table(areas))
            for line in _operator_lines(device):
                console.print(Text(line), soft_wrap=True)
            standings = Counter(check.baseline for check in device.checks.values() if check.baseline)
            if standings.keys() - {"flaky"}:
                console.print(Text("Baseline: " + ", ".join(f"{count} {name}" for name, count in standings.items())))
            for check in device.checks.values():
                if len(set(check.attempts)) > 1:
                    console.print(
                        Text(f"Flaky: {printable(check.id)} ({', '.join(check.attempts)})", "yellow"), soft_wrap=True
                    )
            for tier in tiers.assess(device.checks).values():
                console.print(Text(f"Tier {wording.tier_sentence(tier)}", _TIER_STYLES[tier.status]), soft_wrap=True)
        console.print()
    return output.getvalue()


def _operator_lines(device: DeviceResults) -> Iterator[str]:
    by_dtype: dict[str, Counter[operators.Support]] = {}
    for (_, dtype), support in operators.support_map(device.checks.values()).items():
        by_dtype.setdefault(dtype, Counter())[support] += 1
    for dtype, counts in by_dtype.items():
        parts = [f"{counts[name]} {operators.MEANINGS[name]}" for name in reversed(operators.SUPPORT) if counts[name]]
        yield f"Operators in {dtype}: {'; '.join(parts)}"


def _area_table(areas: dict[str, Counter[Outcome]]) -> Table:
    total = sum(areas.values(), Counter[Outcome]())
    shown = [outcome for outcome in OUTCOMES if total[outcome] or outcome in ("pass", "fail")]
    table = Table(box=box.ASCII2, show_edge=False, show_footer=True)
    table.add_column("area", footer="total")
    for outcome in shown:
        table.add_column(outcome, footer=str(total[outcome]), justify="right")
    for area in sorted(areas, key=area_order):
        counts = areas[area]
        cells = [Text(str(counts[name]), _STYLES.get(name, "")) if counts[name] else Text(".") for name in shown]
        table.add_row(Text(area), *cells)
    return table
