"""The tables that end a run in the terminal."""

from __future__ import annotations

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from statistics import geometric_mean

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchvet.analysis.assessment import Assessment
from torchvet.analysis.cost_fit import fit_costs
from torchvet.analysis.costs import CostModel
from torchvet.report import sentences
from torchvet.report.defect_list import worst_defects
from torchvet.report.estimates import time_shares
from torchvet.results import cases
from torchvet.results.reader import DeviceResults
from torchvet.results.records import BackendRecord, BenchRecord
from torchvet.results.text import format_size, printable, with_prefix
from torchvet.results.vocabulary import CALLS, OUTCOMES, WENT_WRONG, Outcome, area_order

_STYLES: dict[Outcome, str] = {"pass": "green", "notrun": "yellow", **dict.fromkeys(WENT_WRONG, "bold red")}
_TIER_STYLES = {"earned": "green", "not earned": "red", "not established": "yellow"}
_FORMS = {cases.COMBINED: "under combined conditions", cases.INVALID: "on invalid arguments"}
_COLUMNS = ("size", "CPU step", "device step", "device rate", "cold start", "paid back", "peak memory")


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
                console.print(Text(f"Tiers of version 1, which --require-tier takes: {', '.join(earned) or 'none'}"))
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


def speed_table(backend: BackendRecord, records: Sequence[BenchRecord]) -> str:
    output = io.StringIO()
    console = Console(file=output, width=200, no_color=True, legacy_windows=False)
    calls = [one for record in records for one in record.timed_calls]
    costs = fit_costs(calls, records) if calls else None
    if costs:
        summary = f"{len(calls):,} calls of {len({one.work.kind for one in calls})} families were timed for `predict`."
        console.print(Text(f"\n{sentences.title(backend)}: {summary}"), soft_wrap=True)
    for record in (one for one in records if one.workload == CALLS and one.message):
        console.print(Text(f"Not timed in {record.precision}: {record.message}"), soft_wrap=True)
    ladders = (record for record in records if record.workload != CALLS)
    for _, group in groupby(ladders, key=lambda record: (record.workload, record.mode, record.precision)):
        rungs = list(group)
        console.print(Text(f"\n{sentences.title(backend)}: {sentences.ladder(rungs[0])}"), soft_wrap=True)
        if timed := [rung for rung in rungs if rung.speedup is not None]:
            table = Table(box=box.ASCII2, show_edge=False)
            for column in _COLUMNS:
                table.add_column(column, justify="right")
            table.add_column("against the CPU")
            for rung in timed:
                table.add_row(*map(Text, _cells(rung)))
            console.print(table)
        for note in _notes(rungs, timed, costs):
            console.print(Text(note), soft_wrap=True)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines()) + "\n"


def _cells(rung: BenchRecord) -> list[str]:
    return [
        str(rung.size),
        with_prefix(geometric_mean(rung.cpu_times), "s"),
        with_prefix(geometric_mean(rung.device_times), "s"),
        with_prefix(rung.rate or 0, f"{rung.unit}/s"),
        with_prefix(rung.cold_start or 0, "s"),
        f"{rung.payback_steps:,} steps" if rung.payback_steps else "-",
        format_size(rung.peak_memory) if rung.peak_memory is not None else "unknown",
        sentences.speed(rung),
    ]


def _notes(rungs: Sequence[BenchRecord], timed: Sequence[BenchRecord], costs: CostModel | None) -> list[str]:
    notes = [f"Size {rung.size}: {sentences.speed(rung)}" for rung in rungs if rung.speedup is None]
    if timed:
        last = timed[-1]
        notes.append(
            f"The CPU ran in {last.cpu_dtype} on {last.cpu_threads} threads, the device in {last.device_dtype}."
        )
        notes += [f"Size {rung.size}: {sentences.throughput(rung)}." for rung in timed if rung.batch_size]
        if (
            costs
            and last.work
            and last.batch_size
            and (estimate := costs.estimate(last.work.as_work(), last.precision))
        ):
            notes.append(time_shares(estimate))
        if last.fallbacks:
            notes.append(f"Fell back to the CPU: {', '.join(last.fallbacks)}")
    if stop := rungs[-1].stopped:
        notes.append(f"Stopped: {sentences.STOPS[stop]}.")
    return notes
