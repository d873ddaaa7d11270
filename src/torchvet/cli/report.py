"""`torchvet report`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from torchvet.cli import options

if TYPE_CHECKING:
    from torchvet.results.reading import DeviceResults

MATRIX = "matrix.md"


@click.command()
@click.argument("results", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@options.out(options.RESULTS_FOLDER, f"The folder for {MATRIX}.", "DIR")
def report(results: tuple[Path, ...], out: Path) -> None:
    """Make a matrix of backends by area from results files, or folders of them."""
    write_report(results, out)


def write_report(results: Sequence[Path], out: Path) -> None:
    from torchvet.report.markdown import matrix
    from torchvet.results.writing import replace_file, require_writable

    devices = read_merged(results)
    require_writable(out / MATRIX)
    replace_file(out / MATRIX, matrix(devices))
    click.echo(f"Report: {out / MATRIX}")


def read_merged(results: Sequence[Path]) -> list[DeviceResults]:
    from torchvet.results.reading import merge, read_results, results_files

    runs = []
    for path in results_files(results):
        file = read_results(path)
        if file.cut_off:
            click.echo(f"Warning: the last line of {path} is cut off, and left out.", err=True)
        runs += file.runs
    return merge(runs)
