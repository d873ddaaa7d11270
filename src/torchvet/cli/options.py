"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from torchvet.results.vocabulary import LEVELS

Command = TypeVar("Command", bound=Callable[..., Any])

RESULTS_FOLDER = Path("torchvet-results")


def _parse_sizes(_context: click.Context, _option: click.Parameter, text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isascii() and part.isdigit() and int(part) > 0 for part in parts):
        raise click.BadParameter(f"{text!r} is not a list of positive whole numbers, such as 1,4,16")
    return sorted({int(part) for part in parts})


backends = click.option(
    "--backend",
    "backends",
    multiple=True,
    metavar="B",
    help="A name (xpu), a name and index (dml:1), an adapter's .py file, or all (the default). Repeatable.",
)
level = click.option("--level", type=click.Choice(LEVELS), help="How deep to go. Default: standard.")
sizes = click.option(
    "--sizes",
    default="1,4,16",
    show_default=True,
    callback=_parse_sizes,
    help="Size N is an MLP of width 64N, on batches of 16N.",
)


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
