"""A backend's benchmarks, for the terminal."""

from __future__ import annotations

import io
from collections.abc import Sequence
from itertools import groupby
from statistics import geometric_mean

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchvet.report import wording
from torchvet.results.records import BackendRecord, BenchRecord
from torchvet.results.text import with_prefix
from torchvet.supervisor.limits import format_size

_COLUMNS = ("size", "CPU step", "device step", "device rate", "cold start", "paid back", "peak memory")


def speed_table(backend: BackendRecord, records: Sequence[BenchRecord]) -> str:
    output = io.StringIO()
    console = Console(file=output, width=200, no_color=True, legacy_windows=False)
    for _, group in groupby(records, key=lambda record: (record.workload, record.mode, record.precision)):
        rungs = list(group)
        console.print(Text(f"\n{wording.title(backend)}: {wording.ladder(rungs[0])}"), soft_wrap=True)
        if timed := [rung for rung in rungs if rung.speedup is not None]:
            table = Table(box=box.ASCII2, show_edge=False)
            for column in _COLUMNS:
                table.add_column(column, justify="right")
            table.add_column("against the CPU")
            for rung in timed:
                table.add_row(*map(Text, _cells(rung)))
            console.print(table)
        for note in _notes(rungs, timed):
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
        wording.speed(rung),
    ]


def _notes(rungs: Sequence[BenchRecord], timed: Sequence[BenchRecord]) -> list[str]:
    notes = [f"Size {rung.size}: {wording.speed(rung)}" for rung in rungs if rung.speedup is None]
    if timed:
        last = timed[-1]
        notes.append(
            f"The CPU ran in {last.cpu_dtype} on {last.cpu_threads} threads, the device in {last.device_dtype}."
        )
        if last.fallbacks:
            notes.append(f"Fell back to the CPU: {', '.join(last.fallbacks)}")
    if stop := rungs[-1].stopped:
        notes.append(f"Stopped: {wording.STOPS[stop]}.")
    return notes
