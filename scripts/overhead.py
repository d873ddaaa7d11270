"""Measure what torchvet itself costs, against its goals. Each figure is a median; compared commands take turns."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from timeit import timeit

import click
import psutil
from suite import ROOT, run_torchvet

from torchvet.worker import process_tree

MB = 2**20
TORCHVET = [sys.executable, "-m", "torchvet"]
PYTEST = [sys.executable, "-m", "pytest", "-q"]
IMPORT_TORCH = [sys.executable, "-c", "import torch"]
EMPTY_CHECKS = """
import pytest

@pytest.mark.parametrize("number", range({count}))
def test_nothing(device, number):
    pass
"""
# Prints the seconds of a first and a second selection, torchvet's imports included.
SELECTING = """
import time, torch
arguments = {arguments}
for _ in range(2):
    began = time.perf_counter()
    import torchvet
    choice = torchvet.select_device("auto", *arguments)
    print(time.perf_counter() - began)
assert "lazy" in choice.reason, choice.reason
"""
ENCODER = (
    "torch.nn.Sequential(*(torch.nn.TransformerEncoderLayer(768, 12, 3072) for _ in range(12))), "
    "torch.randn(128, 32, 768)"
)


@dataclass
class Figure:
    name: str
    value: float
    goal: float | None
    unit: str

    @property
    def is_missed(self) -> bool:
        return self.goal is not None and self.value > self.goal

    def __str__(self) -> str:
        verdict = "" if self.goal is None else f" goal {self.goal:8.3f}  {'MISSED' if self.is_missed else 'met'}"
        return f"{self.name:52}{self.value:9.3f} {self.unit:3}{verdict}"


@dataclass
class Watched:
    seconds: float
    # From the start until the results file holds the first check.
    first_result: float
    parent_peak: int
    tree_peak: int


def timed(command: Sequence[str], folder: Path) -> float:
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def watched(arguments: Sequence[str], folder: Path, whole_tree: bool = False) -> Watched:
    """Run `pytest --backend cpu`, and follow its results file and its memory from outside."""
    out = folder / "results.jsonl"
    out.unlink(missing_ok=True)
    began = time.time()
    command = [*PYTEST, "--backend=cpu", f"--vet-out={out}", *arguments]
    parent = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    first = 0.0
    parent_peak = tree_peak = 0
    while parent.poll() is None:
        with suppress(psutil.Error):
            parent_peak = max(parent_peak, parent.memory_info().rss)
            if whole_tree:
                tree_peak = max(tree_peak, process_tree.footprint([parent, *parent.children(recursive=True)]))
        if not first and out.exists() and b'"type":"check"' in out.read_bytes():
            first = time.time() - began
        time.sleep(0.25 if whole_tree else 0.01)
    # The CPU has a few defects of its own, which give status 1.
    if parent.returncode not in (0, 1) or json.loads(out.read_text().splitlines()[-1])["type"] != "end":
        raise click.ClickException(f"{' '.join(command)} ended with status {parent.returncode}")
    return Watched(time.time() - began, first, parent_peak, tree_peak)


def in_turn(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """The median of each measure, after one round that fills the caches."""
    samples = [[measure() for measure in measures] for _ in range(rounds + 1)][1:]
    return [median(column) for column in zip(*samples, strict=True)]


def harness_figures(folder: Path) -> Iterator[Figure]:
    one = "tensors::test_arithmetic_is_right"  # the whole suite is still collected
    bare, first = in_turn(5, lambda: timed(IMPORT_TORCH, folder), lambda: watched([one], folder).first_result)
    yield Figure(f"first result (import torch: {bare:.2f} s)", first, 2 * bare + 1, "s")

    costs = []
    for count in (2_000, 20_000):
        (folder / "test_many.py").write_text(EMPTY_CHECKS.format(count=count))
        runs = [watched(["test_many.py"], folder) for _ in range(3)]
        # All that is added by more checks: collecting, running, recording and printing them.
        costs.append(1000 * (median(run.seconds for run in runs) - _start_and_end(folder)) / count)
        yield Figure(f"overhead a check, at {count:,} checks", costs[-1], 2, "ms")
    yield Figure("overhead at 20,000 over that at 2,000", costs[1] / costs[0], 1.25, "x")
    yield Figure("parent's peak memory, at 20,000 checks", max(run.parent_peak for run in runs) / MB, 150, "MB")

    [help_time] = in_turn(9, lambda: timed([*TORCHVET, "--help"], folder))
    yield Figure("torchvet --help", help_time, 0.3, "s")

    (folder / "test_unrelated.py").write_text("def test_sum():\n    assert 1 + 1 == 2\n")
    unrelated = [*PYTEST, "test_unrelated.py"]
    loaded, blocked = in_turn(
        21, lambda: timed(unrelated, folder), lambda: timed([*unrelated, "-pno:torchvet"], folder)
    )
    yield Figure("an unrelated pytest run is slowed by", 1000 * (loaded - blocked), 50, "ms")


def _start_and_end(folder: Path) -> float:
    (folder / "test_one.py").write_text(EMPTY_CHECKS.format(count=1))
    return in_turn(3, lambda: watched(["test_one.py"], folder).seconds)[0]


def suite_figures(folder: Path) -> Iterator[Figure]:
    for level, goal in (("quick", 15), ("standard", 200)):
        [before] = in_turn(3, lambda: timed(IMPORT_TORCH, folder))
        run = watched([f"--vet-level={level}"], folder, whole_tree=True)
        [after] = in_turn(3, lambda: timed(IMPORT_TORCH, folder))
        bare = (before + after) / 2
        yield Figure(
            f"{level} on cpu ({run.seconds:.0f} s) over import torch ({bare:.2f} s)", run.seconds / bare, goal, "x"
        )
        yield Figure(f"{level} on cpu, peak memory of all processes", run.tree_peak / MB, 3072, "MB")


def selection_figures(folder: Path) -> Iterator[Figure]:
    env, out = {"TORCHVET_HOME": str(folder)}, folder / "bench.jsonl"
    run_torchvet("bench", "--backend=lazy", "--workload=calls", "--workload=mlp", "--budget=20", f"--out={out}")
    run_torchvet("rules", out, env=env)

    def seconds(arguments: str, rounds: int) -> list[float]:
        command = [sys.executable, "-c", SELECTING.format(arguments=arguments)]
        # The first process probes the devices, and is left out.
        printed = [subprocess.check_output(command, env={**os.environ, **env}) for _ in range(rounds + 1)][1:]
        return [median(map(float, column)) for column in zip(*map(bytes.split, printed), strict=True)]

    first, second = seconds("()", 9)
    yield Figure("select_device without a model, first call", 1000 * first, 10, "ms")
    yield Figure("without a model, second call", 1000 * second, 10, "ms")
    first, second = seconds(ENCODER, 3)
    yield Figure("with an encoder of 85M parameters, first call", first, None, "s")
    yield Figure("with that encoder, second call", second, None, "s")


def _until_the_first_verdict(folder: Path) -> float:
    began, command = time.perf_counter(), [sys.executable, "-u", "-m", "torchvet", "run", "--backend=sim"]
    env = {**os.environ, "TORCHVET_HOME": tempfile.mkdtemp(dir=folder)}
    with psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True) as process:
        next(line for line in process.stdout or () if line.startswith("Provisional"))
        seconds = time.perf_counter() - began
        process.kill()
    return seconds


def answer_figures(folder: Path) -> Iterator[Figure]:
    one = [*TORCHVET, "check", "--backend=cpu", "tensors::test_matmul_is_right"]
    bare, named = in_turn(5, lambda: timed(IMPORT_TORCH, folder), lambda: timed(one, folder))
    yield Figure(f"one named check over import torch ({bare:.2f} s)", named / bare, 1.5, "x")
    bare, first = in_turn(1, lambda: timed(IMPORT_TORCH, folder), lambda: _until_the_first_verdict(folder))
    yield Figure(f"a first verdict on sim over import torch ({bare:.2f} s)", first / bare, 20, "x")


def prediction_figures(folder: Path) -> Iterator[Figure]:
    """From xla's published results. The imports and loading the model are left out, as they are from the step."""
    from torchvet.analysis.columns import columns_of
    from torchvet.analysis.cost_fit import costs_of
    from torchvet.analysis.evidence import evidence_of
    from torchvet.calls.call import CPU
    from torchvet.report.forecast import Forecast
    from torchvet.results.reader import merge, read_runs
    from torchvet.selection.step_calls import step_calls
    from torchvet.workloads.estimate import estimate
    from torchvet.workloads.loader import build
    from torchvet.workloads.step import Place, StepRunner

    shutil.unpack_archive(ROOT / "reports" / "results.tar.xz", folder)
    job = build("hf:distilbert/distilgpt2", 1)
    [batch], runner = job.train_data, StepRunner.of(job, Place(CPU), training=True)

    def predict() -> None:
        [column] = columns_of(merge(read_runs(sorted(folder.glob("xla*.jsonl")), click.echo)))
        calls, work = step_calls(job, [batch], CPU, training=True), estimate([job], batch, training=True)[1]
        Forecast(column, evidence_of(column.devices).predict(calls), costs_of(column.devices[0]), work).lines()

    step, whole = in_turn(3, lambda: timeit(lambda: runner.step(batch), number=1), lambda: timeit(predict, number=1))
    yield Figure(f"predict for distilgpt2 over one step ({step:.2f} s)", whole / step, 3, "x")


PARTS = {
    "harness": harness_figures,
    "answers": answer_figures,
    "prediction": prediction_figures,
    "suite": suite_figures,
    "selection": selection_figures,
}


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(list(PARTS)))
def main(only: str | None) -> None:
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        for name, figures in PARTS.items():
            for figure in figures(Path(folder)) if only in (None, name) else ():
                click.echo(figure)
                missed |= figure.is_missed
    sys.exit(missed)


if __name__ == "__main__":
    main()
