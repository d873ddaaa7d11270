"""`torchvet bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from torchvet.cli import options


@click.command()
@options.backends
@click.option("--workload", multiple=True, type=click.Choice(["mlp"]), expose_value=False, help="What to time.")
@options.sizes
@options.limits
@options.out(options.RESULTS_FOLDER / "bench.jsonl", "The results file.", "FILE")
def bench(backends: tuple[str, ...], sizes: list[int], out: Path, **chosen_limits: Any) -> None:
    """Time a training step against the CPU."""
    from torchvet.bench.running import run_benchmarks
    from torchvet.hosting.discovery import expand
    from torchvet.results.writing import require_results_path
    from torchvet.supervisor.limits import Limits

    limits = Limits.of(**chosen_limits)
    require_results_path(out)
    status = run_benchmarks(expand(backends or ["all"], limits, click.echo), sizes, limits, out, click.echo)
    click.echo(f"Results: {out}")
    raise SystemExit(status)
