"""Listing the suite and running torchvet, for the scripts."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import click
import pytest

from torchvet.backend.registry import Spec
from torchvet.results.reader import DeviceResults, merge, read_results
from torchvet.results.records import CheckRecord
from torchvet.runner.check_runner import CheckRunner
from torchvet.runner.messages import Check
from torchvet.runner.targets import Targets
from torchvet.worker.limits import Limits

ROOT = Path(__file__).resolve().parents[1]


def all_checks() -> list[Check]:
    """Every check of every level. A template stands for the cases of OpInfo's entries."""
    runner = CheckRunner(Spec("cpu"), Limits.of(), Targets([]), ROOT, seed=0, echo=None)
    checks, problems = runner.checks()
    runner.close()
    if problems or not checks:
        raise click.ClickException("\n".join(problems) or runner.record.reason)
    return checks


def run_torchvet(*arguments: object, env: Mapping[str, str] | None = None) -> str:
    """The output of a command. A status that is a verdict on the backend is no error here."""
    command = [sys.executable, "-m", "torchvet", *map(str, arguments)]
    run = subprocess.run(command, env={**os.environ, **(env or {})}, capture_output=True, text=True)
    if run.returncode not in (0, 1, pytest.ExitCode.NO_TESTS_COLLECTED) or "Traceback" in run.stderr:
        raise click.ClickException(f"{' '.join(command)} with {env} failed:\n{run.stdout}{run.stderr}")
    return run.stdout


def results_of(*arguments: object, env: Mapping[str, str] | None = None, out: Path | None = None) -> DeviceResults:
    """Of `torchvet check` or `torchvet bench`, on one backend."""
    with tempfile.TemporaryDirectory() as folder:
        out = out or Path(folder, "results.jsonl")
        output = run_torchvet(*arguments, f"--out={out}", env=env)
        device = merge(read_results(out).runs)[0]
    if not (device.checks or device.benches) or device.cut_short:
        raise click.ClickException(f"the run with {env} did not finish:\n{output}")
    return device


def run_checks(arguments: Sequence[str], env: Mapping[str, str]) -> dict[str, CheckRecord]:
    return results_of("check", *arguments, env=env).checks
