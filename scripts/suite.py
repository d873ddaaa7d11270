"""Listing and running the suite, for the scripts."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from torchvet.contract.registry import Spec
from torchvet.plugin.messages import Check
from torchvet.plugin.runner import SupervisedRunner
from torchvet.plugin.targets import Targets
from torchvet.results.reading import merge, read_results
from torchvet.results.records import CheckRecord
from torchvet.supervisor.limits import Limits

ROOT = Path(__file__).resolve().parents[1]


def all_checks() -> list[Check]:
    """Every check of every level."""
    runner = SupervisedRunner(Spec("cpu"), Limits.of(), Targets([]), ROOT, seed=0, echo=None)
    runner.close()
    if runner.problems or not runner.checks:
        raise click.ClickException("\n".join(runner.problems) or runner.record.reason)
    return runner.checks


def run_checks(arguments: Sequence[str], env: Mapping[str, str]) -> dict[str, CheckRecord]:
    """The results, by id, of `torchvet check` on one backend."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "results.jsonl")
        command = [sys.executable, "-m", "torchvet", "check", f"--out={out}", *arguments]
        run = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
        device = merge(read_results(out).runs)[0] if out.exists() else None
    if device is None or not device.checks or device.cut_short:
        raise click.ClickException(f"the run with {dict(env)} did not finish:\n{run.stdout}{run.stderr}")
    return device.checks
