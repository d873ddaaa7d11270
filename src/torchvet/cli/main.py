"""The `torchvet` command."""

from __future__ import annotations

import io
import signal
import sys
from functools import partial
from typing import Any

import click

import torchvet
from torchvet.cli.check import check
from torchvet.cli.devices import devices, select
from torchvet.cli.init import init
from torchvet.cli.results import diff, report, repro, rules, schema
from torchvet.cli.run import bench, run
from torchvet.cli.scripts import doctor, execute
from torchvet.cli.verdict import defects, predict
from torchvet.errors import BAD_INPUT, TorchvetError

_RUNNING = (run, devices, check, bench, doctor, execute, select)
_READING = (rules, report, defects, predict, diff, repro, init, schema)


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a device's name may not fit a Windows code page
        # A CI job that is cancelled then keeps its results, as after Ctrl-C.
        ctx.call_on_close(
            partial(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        )
        try:
            return super().invoke(ctx)
        except TorchvetError as error:
            click.echo(f"ERROR: {error}", err=True)
            ctx.exit(BAD_INPUT)


@click.group(
    cls=_Commands,
    commands=[*_RUNNING, *_READING],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(torchvet.__version__, prog_name="torchvet")
def main() -> None:
    """Can I trust this PyTorch backend, and is it faster than my CPU?"""
