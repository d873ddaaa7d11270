"""The commands about this machine's devices: `devices` and `select`."""

from __future__ import annotations

import json
import textwrap
from contextlib import nullcontext
from functools import cache, partial
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from torchvet.cli import options
from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.options import BACKEND, LIMITS
from torchvet.results.vocabulary import MODES, PRECISIONS

if TYPE_CHECKING:
    from torchvet.results.records import BackendRecord

_WORDS = {"absent": "unavailable"}
_COLOURS = {"available": "green", "broken": "red", "wrong": "red"}


@click.command()
@options.declared(BACKEND, *LIMITS)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def devices(backends: tuple[str, ...], as_json: bool, **limits: Any) -> None:
    """List every backend with its devices, or why it has none.

    A device is available if a tiny computation on it came back right.
    """
    from torchvet.backend.registry import ALL, parse_spec
    from torchvet.worker.discovery import discover
    from torchvet.worker.limits import Limits

    specs = [] if ALL in map(str.lower, backends) else [parse_spec(name) for name in backends]
    records = [found.record for found in discover(Limits.of(**limits), specs)]
    if as_json:
        click.echo(json.dumps(_by_backend(records), indent=2))
    else:
        width = max(len(record.backend) for record in records) + 2
        for record in records:
            state = click.style(f"{_WORDS.get(record.state, record.state):11}", fg=_COLOURS.get(record.state))
            details = textwrap.indent("\n".join(_details(record)), " " * (width + 13)).lstrip()
            click.echo(f"{record.backend:<{width}}{state}  {details}")
    if specs and not all(record.available for record in records):
        raise SystemExit(1)


def _details(record: BackendRecord) -> list[str]:
    from torchvet.report.sentences import versions
    from torchvet.results.units import format_size

    if not record.available:
        advice = [f"To get it: {record.install}"] if record.install and record.state == "absent" else []
        return [record.reason.partition("\n")[0], *advice]
    memory = format_size(record.total_memory) if record.total_memory else None
    traits = ", ".join(filter(None, [record.caveat, record.device_kind, memory]))
    return [f"{record.device_name} ({traits})" if traits else str(record.device_name), versions(record)]


def _by_backend(records: list[BackendRecord]) -> list[dict[str, Any]]:
    entries = []
    for name, group in groupby(sorted(records, key=lambda record: record.adapter), key=lambda record: record.adapter):
        members = list(group)
        best = next((record for record in members if record.available), members[0])
        found = [
            {
                "backend": record.backend,
                "index": record.device_index,
                "name": record.device_name,
                "kind": record.device_kind,
                **record.model_dump(include={"available", "problem", "reason", "total_memory", "capabilities"}),
            }
            for record in members
            if record.device_index is not None
        ]
        shared = best.model_dump(
            include={"available", "problem", "reason", "install", "simulated", "emulation", "versions"}
        )
        entries.append({"backend": name, **shared, "devices": found})
    return entries


@click.command()
@click.argument("backend", default="auto")
@click.option("--workload", metavar="W", help="The job: a built-in model, hf:NAME or FILE.py:FUNC.")
@click.option("--size", type=click.IntRange(min=1), metavar="N", help="The workload's size.")
@click.option("--mode", type=click.Choice(MODES), default=MODES[0], show_default=True)
@click.option("--precision", type=click.Choice(PRECISIONS), default=PRECISIONS[0], show_default=True)
@click.option("--rules", type=options.PATH, metavar="FILE", help="Default: those saved.")
@click.option("--measure", is_flag=True, help="Time the workload itself, and remember the result.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def select(
    backend: str,
    workload: str | None,
    size: int | None,
    mode: str,
    precision: str,
    rules: Path | None,
    measure: bool,
    as_json: bool,
) -> None:
    """Say which device select_device takes, and why. BACKEND is auto (the default), gpu or a name."""
    from torchvet.bench.plan import checked_job
    from torchvet.bench.run import inspect
    from torchvet.selection.eligibility import Job
    from torchvet.selection.job_calls import calls_of_job, for_precision
    from torchvet.selection.measurement import trial
    from torchvet.selection.select import decide
    from torchvet.worker.limits import Limits

    job, try_on = Job(mode, precision), None
    if workload:
        name = checked_job(workload)
        sizing, work = inspect(name, size, mode, Limits.of(), step=False)
        calls = cache(lambda: for_precision(calls_of_job(name, size, mode, Limits.of()), precision))
        job = Job(mode, precision, work, work.memory, calls)
        rung = (name, size or (1 if sizing == "required" else None))
        try_on = partial(trial, job=job, likeness=name, subject=(lambda: nullcontext(rung)) if measure else None)
    elif measure or size:
        raise TorchvetError(f"--{'measure' if measure else 'size'} needs --workload")
    try:
        choice = decide(backend, job, rules, try_on)
    except BackendUnavailable as error:
        click.echo(f"ERROR: {error}", err=True)
        raise SystemExit(1) from None
    for warning in choice.warnings:
        click.echo(f"Warning: {warning}", err=True)
    chosen = choice.device
    fields = {
        "backend": chosen.label,
        "device": "cpu" if chosen.torch_type == "cpu" else f"{chosen.torch_type}:{chosen.device_index}",
        "reason": choice.reason,
        "warnings": choice.warnings,
    }
    click.echo(json.dumps(fields, indent=2) if as_json else f"{chosen.label}\n{choice.reason}")
