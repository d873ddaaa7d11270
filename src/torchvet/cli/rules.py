"""`torchvet rules`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import click

from torchvet.cli.report import read_merged
from torchvet.errors import TorchvetError


@click.command()
@click.argument("results", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@click.option(
    "--out",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="The rules file. Default: the one that select_device reads.",
)
def rules(results: tuple[Path, ...], out: Path | None) -> None:
    """Turn results of check and bench into the rules by which "auto" picks a device."""
    write_rules(results, out)


def write_rules(results: Sequence[Path], out: Path | None) -> None:
    from torchvet.selection.deriving import derive
    from torchvet.selection.saving import save
    from torchvet.selection.sentences import describe

    measured = read_merged(results)
    if not measured:
        raise TorchvetError(f"{', '.join(map(str, results))} holds no results of any backend")
    devices = derive(measured)
    path = save(devices, out)
    click.echo("\n".join(map(describe, devices)) or "These results hold no usable device but the CPU.")
    click.echo(f"Rules: {path}" + ("" if out else ", where select_device looks by default"))
