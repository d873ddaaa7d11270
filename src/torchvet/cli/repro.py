"""`torchvet repro`."""

from __future__ import annotations

import difflib
from pathlib import Path
from typing import TYPE_CHECKING

import click

from torchvet.errors import TorchvetError

if TYPE_CHECKING:
    from torchvet.results.reading import DeviceResults


@click.command()
@click.argument("results", type=click.Path(path_type=Path, readable=False))
@click.argument("check_id", metavar="ID")
@click.option("--backend", metavar="B", help="Whose result, if the check went wrong on several.")
def repro(results: Path, check_id: str, backend: str | None) -> None:
    """Print what a bug report needs about one check, from a results file or a folder of them.

    For an operator's failure that is a standalone script. For any other check it is the source, the command that
    reruns it, and the environment.
    """
    from torchvet.report.bug_report import bug_report
    from torchvet.results.reading import merge, read_results, results_files

    runs = [run for path in results_files([results]) for run in read_results(path).runs]
    device = _device(merge(runs), check_id, backend)
    check = device.checks[check_id]
    start = next(run.start for run in runs if run.start.run == check.run)
    click.echo(bug_report(check, device.backend, start), nl=False)


def _device(devices: list[DeviceResults], check_id: str, backend: str | None) -> DeviceResults:
    from torchvet.contract.registry import ALIASES
    from torchvet.results.text import printable
    from torchvet.results.vocabulary import WENT_WRONG

    def names(devices: list[DeviceResults]) -> str:
        return printable(", ".join(sorted({device.backend.backend for device in devices})))

    if backend is not None:
        adapter, colon, index = backend.lower().partition(":")
        wanted = ALIASES.get(adapter, adapter) + colon + index
        exact = [device for device in devices if device.backend.backend.lower() == wanted]
        if not (named := exact or [device for device in devices if device.backend.adapter.lower() == wanted]):
            raise TorchvetError(f"the results are of {names(devices)}, not of {backend}")
        devices = named
    if not (having := [device for device in devices if check_id in device.checks]):
        near = difflib.get_close_matches(check_id, {name for device in devices for name in device.checks}, n=1)
        raise TorchvetError(
            f"the results have no check {check_id}" + (f". Did you mean {printable(near[0])}?" if near else "")
        )
    candidates = [device for device in having if device.checks[check_id].outcome in WENT_WRONG] or having
    if len({device.backend.backend for device in candidates}) > 1:
        raise TorchvetError(f"{check_id} has results on {names(candidates)}: choose one with --backend")
    return candidates[-1]
