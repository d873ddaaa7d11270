"""`torchvet repro`."""

from __future__ import annotations

import difflib
from pathlib import Path
from typing import TYPE_CHECKING

import click

from torchvet.errors import TorchvetError
from torchvet.results.text import printable
from torchvet.results.vocabulary import WENT_WRONG

if TYPE_CHECKING:
    from torchvet.results.reading import DeviceResults


@click.command()
@click.argument("results", type=click.Path(path_type=Path, readable=False))
@click.argument("check_id", metavar="ID")
@click.option("--backend", metavar="B", help="Whose result, if the check went wrong on several.")
def repro(results: Path, check_id: str, backend: str | None) -> None:
    """Print what a bug report needs about one check, from a results file or a folder of them.

    For an operator's failure that is a standalone script. For any other check it is the source, the command that
    reruns it, and the environment. The ID "divergence" stands for the doctor's finding of that kind.
    """
    from torchvet.report.bug_report import bug_report
    from torchvet.results.reading import merge, read_results, results_files

    runs = [run for path in results_files([results]) for run in read_results(path).runs]
    devices = _of_backend(merge(runs), backend)
    if check_id == "divergence":
        click.echo(_divergence(devices), nl=False)
        return
    device = _device(devices, check_id)
    check = device.checks[check_id]
    start = next(run.start for run in runs if run.start.run == check.run)
    click.echo(bug_report(check, device.backend, start), nl=False)


def _names(devices: list[DeviceResults]) -> str:
    return printable(", ".join(sorted({device.backend.backend for device in devices})))


def _of_backend(devices: list[DeviceResults], backend: str | None) -> list[DeviceResults]:
    from torchvet.contract.registry import ALIASES

    if backend is None:
        return devices
    adapter, colon, index = backend.lower().partition(":")
    wanted = ALIASES.get(adapter, adapter) + colon + index
    exact = [device for device in devices if device.backend.backend.lower() == wanted]
    if not (named := exact or [device for device in devices if device.backend.adapter.lower() == wanted]):
        raise TorchvetError(f"the results are of {_names(devices)}, not of {backend}")
    return named


def _divergence(devices: list[DeviceResults]) -> str:
    findings = [one for device in devices for visit in device.visits.values() for one in visit.findings]
    scripts = [one.reproducer for one in findings if one.reproducer]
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
