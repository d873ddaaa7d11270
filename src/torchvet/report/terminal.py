"""The tables that end a run of checks in the terminal."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchvet.analysis.assessment import Assessment
from torchvet.report import sentences
from torchvet.report.defect_list import worst_defects
from torchvet.results import cases
from torchvet.results.reader import DeviceResults
from torchvet.results.text import printable
from torchvet.results.vocabulary import OUTCOMES, WENT_WRONG, Outcome, area_order

_STYLES: dict[Outcome, str] = {"pass": "green", "notrun": "yellow", **dict.fromkeys(WENT_WRONG, "bold red")}
_TIER_STYLES = {"earned": "green", "not earned": "red", "not established": "yellow"}
_FORMS = {cases.COMBINED: "under combined conditions", cases.INVALID: "on invalid arguments"}


def summary(devices: Iterable[DeviceResults], *, colour: bool) -> str:
    # Everything is passed as Text, so that no backend's words are read as markup.
    output = io.StringIO()
    console = Console(file=output, force_terminal=colour, no_color=not colour, width=200, legacy_windows=False)
    for device in devices:
        if not device.backend.available:
            console.print(Text(sentences.unavailability(device.backend).partition("\n")[0], "red"), soft_wrap=True)
        elif areas := device.outcomes_by_area():
            console.print(Text(sentences.introduce(device.backend), "bold"), soft_wrap=True)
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
            assessment = Assessment.of(device)
            for name, status in assessment.tiers.items():
                words = (
                    f"{name}: {status}"
                    if assessment.version > 1
                    else sentences.tier_sentence(assessment.first_tiers[name])
                )
                console.print(Text(f"Tier {words}", _TIER_STYLES.get(status, "yellow")), soft_wrap=True)
            if assessment.version > 1:
                earned = [name for name, tier in assessment.first_tiers.items() if tier.earned]
                console.print(Text(f"Tiers from the basic checks, for --require-tier: {', '.join(earned) or 'none'}"))
            for line in worst_defects(assessment.defects):
                console.print(Text(line), soft_wrap=True)
        console.print()
    return output.getvalue()


def _operator_lines(device: DeviceResults) -> Iterator[str]:
    by_dtype: dict[str, Counter[cases.Support]] = {}
    for (_, dtype), support in cases.support_map(device.checks.values()).items():
        by_dtype.setdefault(dtype, Counter())[support] += 1
    for dtype, counts in by_dtype.items():
        parts = [f"{counts[name]} {cases.MEANINGS[name]}" for name in reversed(cases.SUPPORT) if counts[name]]
        yield f"Operators {_FORMS.get(dtype, f'in {dtype}')}: {'; '.join(parts)}"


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
