"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from torchvet.options import BACKEND, BENCH, Option

Command = TypeVar("Command", bound=Callable[..., Any])

RESULTS_FOLDER = Path("torchvet-results")
PATH = click.Path(path_type=Path, readable=False)
# The names under which results files have stored these options.
PLURALS = {"backend": "backends", "area": "areas"}


def declared(*options: Option) -> Callable[[Command], Command]:
    """An option that is not given is None, so that a resumed run can tell."""

    def add(command: Command) -> Command:
        for one in reversed(options):
            kind = one.kind if isinstance(one.kind, type) else click.Choice(one.kind)
            settings: dict[str, Any] = {"is_flag": True} if kind is bool else {"type": kind, "multiple": one.repeats}
            words = one.help + " Default: all." * (one is BACKEND) + " Repeatable." * one.repeats
            name = PLURALS.get(one.name, one.name.replace("-", "_"))
            command = click.option(f"--{one.name}", name, metavar=one.metavar, help=words, **settings)(command)
        return command

    return add


def out(default: Path, meaning: str, metavar: str) -> Callable[[Command], Command]:
    return click.option("--out", type=PATH, default=default, show_default=True, metavar=metavar, help=meaning)


def take_bench_options(chosen: dict[str, Any]) -> list[Any]:
    """Remove them from those chosen, and return them in the order that `Plan.of` takes."""
    return [chosen.pop(one.name) for one in BENCH]
