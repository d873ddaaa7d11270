"""`torchvet run`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from torchvet.cli import options
from torchvet.cli.check import run_checks
from torchvet.cli.report import MATRIX, write_report


@click.command()
@options.backends
@options.level
@options.sizes
@options.limits
@options.out(options.RESULTS_FOLDER, "The folder for results and the report.", "DIR")
def run(backends: tuple[str, ...], level: str | None, sizes: list[int], out: Path, **chosen_limits: Any) -> None:
    """Check, benchmark and report in one go."""
    from pytest import ExitCode

    from torchvet.bench.running import run_benchmarks
    from torchvet.hosting.discovery import expand
    from torchvet.results.writing import require_results_path, require_writable
    from torchvet.supervisor.limits import Limits

    limits = Limits.of(**chosen_limits)
    checks, benches = out / "check.jsonl", out / "bench.jsonl"
    require_results_path(checks)
    require_results_path(benches)
    require_writable(out / MATRIX)
    specs = expand(backends or ["all"], limits, click.echo)
    status = run_checks([str(spec) for spec in specs], level=level, out=checks, **chosen_limits)
    if status in (ExitCode.INTERRUPTED, ExitCode.INTERNAL_ERROR, ExitCode.USAGE_ERROR):
        raise SystemExit(status)
    bench_status = run_benchmarks(specs, sizes, limits, benches, click.echo)
    write_report([checks, benches], out)
    raise SystemExit(status or bench_status)
