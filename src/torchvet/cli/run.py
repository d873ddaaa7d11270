"""`torchvet run`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from torchvet.cli import options
from torchvet.cli.check import run_checks
from torchvet.cli.report import FORMATS, write_report
from torchvet.cli.rules import write_rules


@click.command()
@options.backends
@options.level
@options.bench_plan
@options.limits
@options.out(options.RESULTS_FOLDER, "The folder for results and the report.", "DIR")
def run(backends: tuple[str, ...], level: str | None, out: Path, **chosen: Any) -> None:
    """Check, benchmark, save the rules for "auto", and report, in one go."""
    from pytest import ExitCode

    from torchvet.bench.inspection import checked_ladders
    from torchvet.bench.running import probed, rivals, run_benchmarks
    from torchvet.hosting.discovery import expand
    from torchvet.report.folder import require_report_folder
    from torchvet.results.writing import require_results_path
    from torchvet.selection.saving import require_rules_path
    from torchvet.supervisor.limits import Limits

    plan = options.take_plan(chosen)
    limits = Limits.of(**chosen)
    checks, benches = out / "check.jsonl", out / "bench.jsonl"
    require_results_path(checks)
    require_results_path(benches)
    require_report_folder(out, FORMATS)
    require_rules_path(None)
    specs = expand(backends or ["all"], limits, click.echo)
    ladders = checked_ladders(plan, limits)
    status = run_checks([str(spec) for spec in specs], level=level, out=checks, **chosen)
    if status in (ExitCode.INTERRUPTED, ExitCode.INTERNAL_ERROR, ExitCode.USAGE_ERROR):
        raise SystemExit(status)
    results = [checks]
    if hosts := probed(rivals(specs, backends), limits):
        bench_status = run_benchmarks(hosts, ladders, plan, benches, click.echo)
        status = status or bench_status
        results.append(benches)
    write_report(results, out)
    write_rules(results, None)
    raise SystemExit(status)
