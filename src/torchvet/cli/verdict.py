"""The commands that give a verdict from results files: `defects` and `predict`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from torchvet.cli import options
from torchvet.cli.results import of_backend, read_merged, warn
from torchvet.errors import TorchvetError
from torchvet.options import LIMITS
from torchvet.results.text import on_one_line, printable
from torchvet.results.vocabulary import MODES

if TYPE_CHECKING:
    from torchvet.analysis.columns import Column


@click.command()
@click.argument("results", nargs=-1, required=True, type=options.PATH)
@click.option("--backend", metavar="B", help="Only this backend's.")
@click.option("--script", "number", type=click.IntRange(min=1), metavar="N", help="Print the script of defect N.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each defect's script.")
def defects(results: tuple[Path, ...], backend: str | None, number: int | None, as_json: bool) -> None:
    """List the causes behind the failed checks in results files, the most harmful first.

    The exit status does not depend on what the results say.
    """
    from torchvet.analysis.matrix import read_matrix
    from torchvet.report import sentences
    from torchvet.report.bug_report import defect_script
    from torchvet.report.defect_list import fields_of, in_full

    matrix = read_matrix(results, warn)
    wanted = of_backend([device for column in matrix.columns for device in column.devices], backend)
    found = {column: matrix.assessments[column].defects for column in matrix.columns if column.devices[0] in wanted}
    if number:
        if len(having := [column for column in found if found[column]]) > 1:
            raise TorchvetError(f"{', '.join(one.title for one in having)} all have defects: choose one with --backend")
        if not having or number > len(found[having[0]]):
            raise TorchvetError(f"there is no defect {number}: the results have {sum(map(len, found.values()))}")
        click.echo(defect_script(found[having[0]][number - 1], having[0]), nl=False)
    elif as_json:
        rows = [
            {**_named(column), **fields_of(defect), "script": defect_script(defect, column)}
            for column in found
            for defect in found[column]
        ]
        click.echo(json.dumps(rows, indent=2))
    else:
        for column, own in found.items():
            if not column.backend.available:
                click.echo(printable(sentences.unavailability(column.backend)).partition("\n")[0] + "\n")
                continue
            total, state = matrix.total(column), matrix.state(column)
            extent = "".join(f", {words}" for words in (column.scope, state * (state != "finished")) if words)
            click.echo(sentences.introduce(column.backend))
            click.echo(
                f"{len(own):,} defect{'s' * (len(own) != 1)} in {total.total() - total['notrun']:,} checks{extent}"
            )
            click.echo("\n".join([*in_full(own), ""]))
        if any(found.values()):
            choice = "--backend B " * (sum(map(bool, found.values())) > 1 or backend is not None)
            click.echo(f"`{choice}--script N` prints the script of defect N, for a bug report.")


@click.command()
@click.argument("job")
@click.argument("results", nargs=-1, required=True, type=options.PATH)
@click.option("--mode", type=click.Choice(MODES), default=MODES[0], show_default=True)
@click.option("--size", type=click.IntRange(min=1), metavar="N", help="The job's size, if its function takes one.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@options.declared(*LIMITS)
def predict(job: str, results: tuple[Path, ...], mode: str, size: int | None, as_json: bool, **limits: Any) -> None:
    """Say from results files whether a job will be right on each backend, and how fast, without its hardware.

    JOB is FILE.py:FUNC, a built-in model, or hf:NAME. The exit status does not depend on the verdicts.
    """
    from torchvet.analysis.columns import columns_of
    from torchvet.analysis.cost_fit import costs_of
    from torchvet.analysis.evidence import evidence_of
    from torchvet.report.forecast import Forecast
    from torchvet.selection.job_calls import calls_and_work
    from torchvet.worker.limits import Limits

    if not (columns := columns_of(read_merged(results))):
        raise TorchvetError(f"{', '.join(map(str, results))} holds no results of any backend")
    costs = {column: next(filter(None, map(costs_of, column.devices)), None) for column in columns}
    calls, work = calls_and_work(job, size, mode, Limits.of(**limits), counts=any(costs.values()))
    forecasts = [Forecast(one, evidence_of(one.devices).predict(calls), costs[one], work) for one in columns]
    if as_json:
        click.echo(json.dumps([{**_named(one.column), **one.fields()} for one in forecasts], indent=2))
        return
    click.echo(f"{printable(job)} makes {len(calls):,} kinds of call in {mode}.")
    for forecast in forecasts:
        click.echo("\n".join(on_one_line(line) for line in forecast.lines()))


def _named(column: Column) -> dict[str, str]:
    return {"backend": column.label, "column": column.name}
