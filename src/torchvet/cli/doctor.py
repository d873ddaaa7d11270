"""`torchvet doctor`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from torchvet.bench.plan import job_file
from torchvet.cli import options
from torchvet.errors import TorchvetError

STEPS = 54


@click.command()
@click.argument("job", metavar="FILE.py:FUNC")
@click.option("--backend", required=True, metavar="B", help="A name (xpu), a name and index (dml:1), or a .py file.")
@click.option(
    "--steps", type=click.IntRange(min=18), default=STEPS, show_default=True, metavar="N", help="Steps in each phase."
)
@click.option(
    "--slow",
    type=click.FloatRange(min=0, min_open=True),
    default=10.0,
    show_default=True,
    metavar="S",
    help="Seconds from which a first batch, a first step or a stall is a finding.",
)
@options.limits
@options.out(options.RESULTS_FOLDER / "doctor.jsonl", "The results file.", "FILE")
def doctor(job: str, backend: str, steps: int, slow: float, out: Path, **limits: Any) -> None:
    """Find out why a job freezes, leaks or goes wrong on a device.

    FUNC returns a torchvet.Workload, or a LightningModule with its loaders.
    """
    from torchvet.doctor.running import run_doctor
    from torchvet.hosting.discovery import expand
    from torchvet.hosting.host import Host
    from torchvet.results.writing import require_results_path
    from torchvet.supervisor.limits import Limits

    if backend.strip().lower() == "all":
        raise TorchvetError("the doctor examines one device: name it, as in --backend dml:1")
    job, chosen = job_file(job), Limits.of(**limits)
    require_results_path(out)
    [spec] = expand([backend], chosen, click.echo)
    status = run_doctor(job, Host(spec, chosen), steps, slow, out, click.echo)
    click.echo(f"Results: {out}")
    raise SystemExit(status)
