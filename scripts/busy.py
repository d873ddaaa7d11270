"""Loading the machine, for the scripts."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import click

# Each ends by itself, should the script be killed.
_SPIN = "import time\nend = time.monotonic() + 3600\nwhile time.monotonic() < end: pass"


def options(command: Callable[..., Any]) -> Callable[..., Any]:
    spinners = "Processes that make a run busy; 0 if other work does."
    command = click.option("--spinners", default=os.cpu_count(), help=spinners)(command)
    return click.option("--only", type=click.Choice(["idle", "busy"]), help="Only that half of the runs.")(command)


def turns(runs: int, only: str | None, spinners: int) -> Iterator[tuple[int, str]]:
    """Each run's number and load. Every other run has the cores kept busy until the next is asked for."""
    for number in range(runs):
        load = "busy" if number % 2 else "idle"
        if only in (None, load):
            with _spinning(spinners if load == "busy" else 0):
                yield number, load


@contextmanager
def _spinning(count: int) -> Iterator[None]:
    spinners = [subprocess.Popen([sys.executable, "-c", _SPIN]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()
