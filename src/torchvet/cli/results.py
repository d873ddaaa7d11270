"""The commands that work from results files: `report`, `rules`, `diff`, `repro` and `schema`."""

from __future__ import annotations

import difflib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from torchvet.cli import options
from torchvet.errors import TorchvetError
from torchvet.results.text import printable
from torchvet.results.vocabulary import WENT_WRONG

if TYPE_CHECKING:
    from torchvet.analysis.matrix import Matrix
    from torchvet.results.reader import DeviceResults

FORMATS = ("html", "markdown", "csv", "badges")
_MOST_SHOWN = 25
# The status that `torchvet check` gives when nothing was executed.
_NOTHING_COMPARED = 5


@click.command()
@click.argument("results", nargs=-1, required=True, type=options.PATH)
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
) -> Matrix:
    from torchvet.results.reader import results_files

    results_files(results)  # what is missing or too large is refused before pandas is even imported

    from torchvet.analysis.matrix import read_matrix
    from torchvet.report.files import require_report_folder, write_files

    matrix = read_matrix(results, warn, expected)
    for notice in matrix.notices:
        warn(notice)
    require_report_folder(out, formats)
    first, *others = write_files(matrix, out, formats)
    click.echo(f"Report: {first}" + (f", with {', '.join(path.name for path in others)}" if others else ""))
    return matrix


def read_merged(results: Sequence[Path]) -> list[DeviceResults]:
    """One entry for each device of each machine."""
    from torchvet.results.reader import merge, read_runs

    return merge(read_runs(results, warn))


def warn(message: str) -> None:
    click.echo(f"Warning: {printable(message)}", err=True)


@click.command()
@click.argument("results", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--out",
    type=options.PATH,
    metavar="FILE",
    help="The rules file. Default: the one that select_device reads.",
)
def rules(results: tuple[Path, ...], out: Path | None) -> None:
    """Turn results of check and bench into the rules by which "auto" picks a device."""
    write_rules(results, out)


def write_rules(results: Sequence[Path], out: Path | None) -> None:
    from torchvet.selection.build_rules import derive
    from torchvet.selection.rules import describe
    from torchvet.selection.saved_rules import save

    measured = read_merged(results)
    if not measured:
        raise TorchvetError(f"{', '.join(map(str, results))} holds no results of any backend")
    devices = derive(measured)
    path = save(devices, out)
    click.echo("\n".join(map(describe, devices)) or "These results hold no usable device but the CPU.")
    click.echo(f"Rules: {path}" + ("" if out else ", where select_device looks by default"))


@click.command()
@click.argument("old", type=options.PATH)
@click.argument("new", type=options.PATH)
@click.option("--allow-missing", is_flag=True, help="Do not count what passed, and now has no result, as a regression.")
@click.option("--format", "kind", type=click.Choice(("text", "markdown", "json")), default="text", show_default=True)
@click.option("--all", "show_all", is_flag=True, help=f"List every change, not {_MOST_SHOWN} of each kind.")
def diff(old: Path, new: Path, allow_missing: bool, kind: str, show_all: bool) -> None:
    """Show what changed from OLD to NEW, each a results file or a folder of them.

    The exit status is 1 if there is a regression, and 5 if the two have no result in common.
    """
    from torchvet.analysis.diff import compare
    from torchvet.analysis.matrix import read_matrix
    from torchvet.report import changes

    before, after = (read_matrix([path], warn) for path in (old, new))
    for notice in (*before.notices, *after.notices):
        warn(notice)
    comparisons = compare(before, after, allow_missing=allow_missing)
    if kind == "json":
        click.echo(changes.as_json(comparisons), nl=False)
    else:
        render = changes.as_markdown if kind == "markdown" else changes.as_text
        click.echo(render(comparisons, None if show_all else _MOST_SHOWN), nl=False)
    if changes.regressions(comparisons):
        raise SystemExit(1)
    raise SystemExit(0 if any(one.compared for one in comparisons) else _NOTHING_COMPARED)


@click.command()
@click.argument("results", type=options.PATH)
@click.argument("check_id", metavar="ID")
@click.option("--backend", metavar="B", help="Whose result, if the check went wrong on several.")
def repro(results: Path, check_id: str, backend: str | None) -> None:
    """Print what a bug report needs about one check, from a results file or a folder of them.

    That is a standalone script, or else the check's source with the command that reruns it.
    The ID "divergence" stands for the doctor's finding of that kind.
    """
    from torchvet.analysis.defects import Result
    from torchvet.report.bug_report import bug_report
    from torchvet.results.reader import merge, read_results, results_files

    runs = [run for path in results_files([results]) for run in read_results(path).runs]
    devices = of_backend(merge(runs), backend)
    if check_id == "divergence":
        click.echo(_divergence(devices), nl=False)
        return
    device = _device(devices, check_id)
    check = device.checks[check_id]
    start = next(run.start for run in runs if run.start.run == check.run)
    click.echo(bug_report(Result.of(check), device.backend, start), nl=False)


def _names(devices: list[DeviceResults]) -> str:
    return printable(", ".join(sorted({device.backend.backend for device in devices})))


def of_backend(devices: list[DeviceResults], backend: str | None) -> list[DeviceResults]:
    from torchvet.backend.registry import ALIASES

    if backend is None:
        return devices
    adapter, colon, index = backend.lower().partition(":")
    wanted = ALIASES.get(adapter, adapter) + colon + index
    exact = [device for device in devices if device.backend.backend.lower() == wanted]
    if not (named := exact or [device for device in devices if device.backend.adapter.lower() == wanted]):
        raise TorchvetError(f"the results are of {_names(devices)}, not of {backend}")
    return named


def _divergence(devices: list[DeviceResults]) -> str:
    """That of the first operator that went wrong."""
    exams = [exam for device in devices for exam in device.diagnoses.values()]
    scripts = [script for exam in exams for script in [one.reproducer for one in exam.findings if one.reproducer][:1]]
    if not scripts:
        raise TorchvetError("the results have no divergence with a reproducer")
    if len(scripts) > 1:
        raise TorchvetError(f"the results have {len(scripts)} divergences: name one file, or choose with --backend")
    return printable(scripts[0])


def _device(devices: list[DeviceResults], check_id: str) -> DeviceResults:
    if not (having := [device for device in devices if check_id in device.checks]):
        near = difflib.get_close_matches(check_id, {name for device in devices for name in device.checks}, n=1)
        raise TorchvetError(
            f"the results have no check {check_id}" + (f". Did you mean {printable(near[0])}?" if near else "")
        )
    candidates = [device for device in having if device.checks[check_id].outcome in WENT_WRONG] or having
    if len({device.backend.backend for device in candidates}) > 1:
        raise TorchvetError(f"{check_id} has results on {_names(candidates)}: choose one with --backend")
    return candidates[-1]


@click.command()
def schema() -> None:
    """Print the JSON Schema of a line of a results file."""
    from torchvet.results.records import results_schema

    click.echo(json.dumps(results_schema(), indent=2))
