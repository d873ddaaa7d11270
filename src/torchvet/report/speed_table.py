"""The tables that end a bench in the terminal."""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import groupby
from statistics import geometric_mean

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchvet.analysis.cost_fit import fit_costs
from torchvet.analysis.costs import CostModel
from torchvet.report import sentences
from torchvet.report.estimates import time_shares
from torchvet.results.records import BackendRecord, BenchRecord
from torchvet.results.units import format_size, with_prefix
from torchvet.results.vocabulary import CALLS

_COLUMNS = ("size", "CPU step", "device step", "device rate", "cold start", "paid back", "peak memory")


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
