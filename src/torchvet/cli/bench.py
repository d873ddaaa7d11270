"""`torchvet bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from torchvet.cli import options


@click.command()
@options.backends
@options.bench_plan
@options.ray
@options.limits
@options.out(options.RESULTS_FOLDER / "bench.jsonl", "The results file.", "FILE")
def bench(backends: tuple[str, ...], out: Path, ray: str | None, **chosen: Any) -> None:
    """Time workloads against the CPU.

    By default it looks for the size from which the device trains faster, in under two minutes a backend.
    """
    from torchvet.bench.inspection import checked_ladders
    from torchvet.bench.running import probed, rivals, run_benchmarks
    from torchvet.hosting.discovery import expand
    from torchvet.results.writing import require_results_path
    from torchvet.supervisor.limits import Limits

    plan = options.take_plan(chosen)
    limits = Limits.of(**chosen)
    require_results_path(out)
    if ray is None:
        hosts = probed(rivals(expand(backends or ["all"], limits, click.echo), backends), limits)
        status = run_benchmarks(hosts, checked_ladders(plan, limits), plan, out, click.echo)
    else:
        from torchvet.fleet.benching import run_on_fleet

        status = run_on_fleet(ray, backends, plan, chosen, out, click.echo)
    click.echo(f"Results: {out}")
    raise SystemExit(status)
