"""Run the script of each failure of an operator or of a model's call, and see that it shows the defect.

A script must fail on the device, and succeed with the CPU in the device's place. Each runs in a process of its own,
in which torchvet cannot be imported. To save time those are forked from one that has imported torch.
A defect that needs earlier calls is shown by the script that its baseline entry names.
"""

from __future__ import annotations

import multiprocessing
import os
import re
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import psutil

_REPORTS = Path(__file__).resolve().parents[1] / "reports"
_SCRIPTED = ("operators::", "models::test_calls[")
_SUCCEEDS = "its script succeeds"
_AREAS = ("--area=operators", "--area=models")
_MOST_SECONDS = 120
_MOST_MEMORY = 3 * 2**30


def execute(script: str, log: Path) -> None:
    with log.open("wb") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    modules: dict[str, Any] = sys.modules
    modules["torchvet"] = None
    exec(compile(script, "script.py", "exec"), {"__name__": "__main__"})


@cache
def failure_of(script: str) -> str:
    """How the script failed; empty if it did not. Models that share a call share its script."""
    context: Any = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    with TemporaryDirectory() as folder:
        log = Path(folder, "log")
        process = context.Process(target=execute, args=(script, log))
        process.start()
        deadline, stopped = time.monotonic() + _MOST_SECONDS, ""
        while process.is_alive() and not stopped:
            process.join(0.05)
            with suppress(psutil.Error):
                stopped = "it fills the memory" if psutil.Process(process.pid).memory_info().rss > _MOST_MEMORY else ""
            stopped = "it hangs" if time.monotonic() > deadline else stopped
        process.kill()
        process.join()
        errors = re.findall(r"^\w*Error.*|^It .*|^Got .*|^The invalid.*", log.read_text(errors="replace"), re.MULTILINE)
    return stopped or ("" if process.exitcode == 0 else [f"status {process.exitcode}", *errors][-1][:160])


def doubt(script: str, outcome: str) -> tuple[str, str]:
    """Why the script proves nothing, if so; and how it fails."""
    if not script:
        return "there is no script", ""
    if not (failure := failure_of(script)):
        return _SUCCEEDS, ""
    if failure.startswith("status -") and outcome == "fail":
        return "its script crashes, which the check did not", failure
    # Without the vendor's package, which is slow to load and has no part in this.
    code = script[re.search(r"^def ", script, re.MULTILINE).start() :]  # type: ignore[union-attr]
    control = re.sub(r"^DEVICE = .*", 'DEVICE = "cpu"', code, flags=re.MULTILINE)
    if on_cpu := failure_of(f"import base64, zlib, torch\n{control}"):
        return f"its script fails on the CPU too: {on_cpu}", failure
    return "", failure


def named_script(backend: str, check: str) -> str:
    from torchvet.results.baseline import Baseline

    path = _REPORTS / "baselines" / f"{backend}.json"
    entry = Baseline.read(path).backends[backend].get(check) if path.exists() else None
    found = re.search(r"defects/[\w/]+\.py", entry.reason) if entry else None
    return (_REPORTS / found[0]).read_text(encoding="utf-8") if found else ""


@click.command(help=__doc__)
@click.argument("backend")
@click.option("--results", type=click.Path(exists=True, path_type=Path), help="Take this run, and make no new one.")
@click.option("-k", "pattern", default="", help="Only checks whose id matches this regular expression.")
@click.option("-v", "--verbose", is_flag=True, help="Show how each script fails.")
def main(backend: str, results: Path | None, pattern: str, verbose: bool) -> None:
    # Here, since each child imports this file again.
    from suite import results_of

    from torchvet.results.reader import merge, read_results
    from torchvet.results.vocabulary import DEFECTS

    if results:
        [device] = [one for one in merge(read_results(results).runs) if one.backend.backend == backend]
    else:
        device = results_of("check", f"--backend={backend}", *_AREAS, f"--max-memory={_MOST_MEMORY >> 30}GB")
    # torch_xla takes seconds to import, and starts no runtime until a tensor is made.
    multiprocessing.set_forkserver_preload(["torch", "click", "psutil", *(["torch_xla"] if backend == "xla" else [])])
    failures = [one for one in device.checks.values() if one.id.startswith(_SCRIPTED) and one.outcome in DEFECTS]
    failures = [check for check in failures if re.search(pattern, check.id)]
    doubts = by_name = 0
    for check in failures:
        why, failure = doubt(check.reproducer, check.outcome)
        if why == _SUCCEEDS and (failure := failure_of(named_script(backend, check.id))):
            why, by_name = "", by_name + 1
        doubts += bool(why)
        if why or verbose:
            click.echo(f"{'NOT SHOWN' if why else 'shown'} {check.id}: {why or failure}")
    own = len(failures) - doubts - by_name
    click.echo(f"Of {len(failures)} failures on {backend}, {own} are shown by their own scripts,", nl=False)
    click.echo(f" and {by_name} by scripts that the baseline names.")
    sys.exit(bool(doubts))


if __name__ == "__main__":
    main()
