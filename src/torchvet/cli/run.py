"""The commands that measure a machine: `run` and `bench`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from torchvet.bench.plan import Plan
from torchvet.cli import options
from torchvet.cli.check import run_checks
from torchvet.cli.results import FORMATS, write_report, write_rules
from torchvet.options import BACKEND, BENCH, JOBS, LEVEL, LIMITS, RAY


@click.command()
@options.declared(BACKEND, LEVEL, JOBS, *BENCH, *LIMITS)
@options.out(options.RESULTS_FOLDER, "The folder for results and the report.", "DIR")
def run(backends: tuple[str, ...], level: str | None, jobs: int | None, out: Path, **chosen: Any) -> None:
    """Check, benchmark, save the rules for "auto", and report, in one go.

    With no other backend installed or named, it demonstrates all that on torch's own lazy backend, at level quick.
    """
    from pytest import ExitCode

    from torchvet.bench.run import checked_ladders, rivals, run_benchmarks
    from torchvet.cli.survey import Survey, survey
    from torchvet.report.closing import closing_lines
    from torchvet.report.files import require_report_folder
    from torchvet.results.commands import command_line
    from torchvet.results.writer import require_results_path
    from torchvet.selection.saved_rules import require_rules_path
    from torchvet.worker.discovery import expand, look_around
    from torchvet.worker.limits import Limits

    plan = Plan.of(*options.take_bench_options(chosen))
    limits = Limits.of(**chosen)
    checks, benches = out / "check.jsonl", out / "bench.jsonl"
    require_results_path(checks)
    require_results_path(benches)
    require_report_folder(out, FORMATS)
    require_rules_path(None)
    if backends:
        found = Survey(expand(backends, limits, click.echo), [], [])
    else:
        found = survey(look_around(limits, lambda _: None))
        level = level or ("quick" if found.is_demonstration else None)
    for line in found.notice:
        click.echo(line)
    ladders = checked_ladders(plan, limits)
    names, before = [str(spec) for spec in found.specs], _modified(checks)
    status = run_checks(names, unasked=found.unasked, level=level, jobs=jobs, out=checks, **chosen)
    if status in (ExitCode.INTERNAL_ERROR, ExitCode.USAGE_ERROR) or _modified(checks) == before:
        raise SystemExit(status)
    results, before = [checks], _modified(benches)
    try:
        if status != ExitCode.INTERRUPTED and (runners := rivals(found.specs, backends, limits)):
            for runner in runners:
                runner.record.demonstration = found.is_demonstration
            bench_status = run_benchmarks(runners, ladders, plan, benches, click.echo)
            status = status or (0 if found.is_demonstration else bench_status)
    except KeyboardInterrupt:
        status = ExitCode.INTERRUPTED
    results += [benches] * (_modified(benches) != before)
    if status == ExitCode.INTERRUPTED:
        click.echo('The run was cut short, so the rules for "auto" stay as they were.')
    else:
        write_rules(results, None)
    matrix = write_report(results, out)
    rest = [
        f"All defects, with scripts: {command_line(['torchvet', 'defects', str(checks)])}",
        f"The rest: {out / 'index.html'}",
    ]
    click.echo("\n".join(["", *found.notice, *closing_lines(matrix), "", *rest]))
    raise SystemExit(status)


def _modified(path: Path) -> int | None:
    """A file of an earlier run must not pass for this one's."""
    return path.stat().st_mtime_ns if path.exists() else None


@click.command()
@options.declared(BACKEND, *BENCH, RAY, *LIMITS)
@options.out(options.RESULTS_FOLDER / "bench.jsonl", "The results file.", "FILE")
def bench(backends: tuple[str, ...], out: Path, ray: str | None, **chosen: Any) -> None:
    """Time workloads against the CPU.

    By default it looks for the size from which the device trains faster, and times single calls and real
    models, in about five minutes a backend.
    """
    from torchvet.bench.run import checked_ladders, rivals, run_benchmarks
    from torchvet.results.writer import require_results_path
    from torchvet.worker.discovery import expand
    from torchvet.worker.limits import Limits

    plan = Plan.of(*options.take_bench_options(chosen))
    limits = Limits.of(**chosen)
    require_results_path(out)
    if ray is None:
        runners = rivals(expand(backends or ["all"], limits, click.echo), backends, limits)
        status = run_benchmarks(runners, checked_ladders(plan, limits), plan, out, click.echo)
    else:
        from torchvet.fleet.bench import run_on_fleet

        status = run_on_fleet(ray, backends, plan, chosen, out, click.echo)
    click.echo(f"Results: {out}")
    raise SystemExit(status)
