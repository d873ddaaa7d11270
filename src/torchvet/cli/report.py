"""`torchvet report`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from torchvet.cli import options

if TYPE_CHECKING:
    from torchvet.results.reading import DeviceResults

FORMATS = ("html", "markdown", "csv", "badges")


@click.command()
@click.argument("results", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@options.out(options.RESULTS_FOLDER, "The folder for the report.", "DIR")
@click.option("--format", "formats", multiple=True, type=click.Choice(FORMATS), help="Only this one; repeatable.")
@click.option(
    "--expect", "expected", multiple=True, metavar="B", help="Show this backend even if it left no results; repeatable."
)
def report(results: tuple[Path, ...], out: Path, formats: tuple[str, ...], expected: tuple[str, ...]) -> None:
    """Make a matrix of backends by area from results files, or folders of them.

    Writes index.html, matrix.md, CSV files and badges. The exit status does not depend on what the results say.
    """
    write_report(results, out, formats or FORMATS, expected)


def write_report(
    results: Sequence[Path], out: Path, formats: Sequence[str] = FORMATS, expected: Sequence[str] = ()
) -> None:
    from torchvet.results.reading import results_files

    results_files(results)  # what is missing or too large is refused before pandas is even imported

    from torchvet.report.folder import require_report_folder, write_files
    from torchvet.results.matrix import read_matrix

    matrix = read_matrix(results, warn, expected)
    for notice in matrix.notices:
        warn(notice)
    require_report_folder(out, formats)
    first, *others = write_files(matrix, out, formats)
    click.echo(f"Report: {first}" + (f", with {', '.join(path.name for path in others)}" if others else ""))


def read_merged(results: Sequence[Path]) -> list[DeviceResults]:
    """One entry for each device of each machine."""
    from torchvet.results.reading import merge, read_runs

    return merge(read_runs(results, warn))


def warn(message: str) -> None:
    from torchvet.results.text import printable

    click.echo(f"Warning: {printable(message)}", err=True)
