"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from torchvet.bench.plan import BUILT_IN, DEFAULT_BUDGET, Plan
from torchvet.results.vocabulary import LEVELS, MODES, PRECISIONS

Command = TypeVar("Command", bound=Callable[..., Any])

RESULTS_FOLDER = Path("torchvet-results")

backends = click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="B",
    help="A name (xpu), a name and index (dml:1), an adapter's .py file, or all (the default). Repeatable.",
)
ray = click.option("--ray", metavar="ADDRESS", help="Run on the nodes of this Ray cluster: auto, or its address.")
level = click.option("--level", type=click.Choice(LEVELS), help="How deep to go. Default: standard.")


def out(default: Path, meaning: str, metavar: str) -> Callable[[Command], Command]:
    path = click.Path(path_type=Path, readable=False)
    return click.option("--out", type=path, default=default, show_default=True, metavar=metavar, help=meaning)


def limits(command: Command) -> Command:
    for option in (
        click.option("--max-memory", metavar="SIZE", help="Cap for a worker, such as 2GB. Default: 3/5 of RAM."),
        click.option("--startup-timeout", type=float, metavar="S", help="The same while loading. Default: 5 timeouts."),
        click.option("--timeout", type=float, metavar="S", help="Seconds allowed without progress. Default: 120."),
    ):
        command = option(command)
    return command


def bench_plan(command: Command) -> Command:
    workloads = f"{', '.join(BUILT_IN)}, or FILE.py:FUNC. Repeatable. Default: the first four."
    for option in (
        click.option("--full", is_flag=True, help="Every workload, mode and precision, over whole ladders."),
        click.option("--budget", type=float, metavar="S", help=f"Seconds a backend. Default: {DEFAULT_BUDGET:g}."),
        click.option("--sizes", metavar="N,N", help="Time just these sizes, such as 1,4,16."),
        click.option("--precision", "precisions", multiple=True, type=click.Choice(PRECISIONS), help="Repeatable."),
        click.option("--mode", "modes", multiple=True, type=click.Choice(MODES), help="Repeatable."),
        click.option("--workload", "workloads", multiple=True, metavar="W", help=workloads),
    ):
        command = option(command)
    return command


def take_plan(chosen: dict[str, Any]) -> Plan:
    """Remove the options of `bench_plan` from those chosen."""
    return Plan.of(*(chosen.pop(name) for name in ("workloads", "modes", "precisions", "sizes", "budget", "full")))
