"""`torchvet select`."""

from __future__ import annotations

import json
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import click

from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.results.vocabulary import MODES, PRECISIONS


@click.command()
@click.argument("backend", default="auto")
@click.option("--workload", metavar="W", help="The job: FILE.py:FUNC, or a built-in model.")
@click.option("--size", type=click.IntRange(min=1), metavar="N", help="The workload's size.")
@click.option("--mode", type=click.Choice(MODES), default=MODES[0], show_default=True)
@click.option("--precision", type=click.Choice(PRECISIONS), default=PRECISIONS[0], show_default=True)
@click.option("--rules", type=click.Path(path_type=Path, readable=False), metavar="FILE", help="Default: those saved.")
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
    from torchvet.bench.inspection import inspect
    from torchvet.bench.plan import Plan
    from torchvet.selection.deciding import decide
    from torchvet.selection.judging import Job
    from torchvet.selection.trials import trial
    from torchvet.supervisor.limits import Limits

    job, try_on = Job(mode, precision), None
    if workload:
        [name] = Plan.of([workload]).workloads
        sizing, work = inspect(name, size, mode, Limits.of(), step=False)
        job = Job(mode, precision, work, work.memory)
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
