"""Time the checks of OpInfo's entries against a plain loop, and watch their memory.

The loop judges the same trials with the same oracle, in one process: no pytest, supervisor or results file.
Both sides import torch and OpInfo. They take turns, and the medians are compared.
"""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import suppress
from pathlib import Path

import click
import psutil

MOST_RATIO = 1.2
MOST_MEMORY = 1.5e9


def plain_loop(name: str, level: str) -> int:
    """Returns the number of trials that were right."""
    import torchvet
    from torchvet.calls.call import Call, Right
    from torchvet.oracle.assertions import Oracle
    from torchvet.results.vocabulary import LEVELS
    from torchvet.runner.check_runner import check_seed
    from torchvet.runner.messages import Check
    from torchvet.testing.operators import catalogue, opinfo
    from torchvet.testing.operators.samples import calls_of
    from torchvet.testing.operators.trial import Trial

    warnings.simplefilter("ignore")
    backend = torchvet.get_backend(name)
    oracle = Oracle(backend)
    judge = Trial(backend, lambda: oracle.precision)
    levels = LEVELS[: [*map(str, LEVELS)].index(level) + 1]
    return sum(
        isinstance(trial, Call) and isinstance(judge(trial), Right)
        for case, lowest in catalogue.cases(opinfo.entries())
        if lowest in levels
        for trial in calls_of(case, check_seed(Check(case.id, "", 0, "", lowest, "", []), 0))
    )


def measure(arguments: list[str], folder: str) -> tuple[float, int, str]:
    """Seconds, the peak resident memory of all its processes together, and the output."""
    with tempfile.TemporaryFile("w+") as output:
        began, peak = time.perf_counter(), 0
        # With no list of entries at hand, and a quiet profiler.
        env = {**os.environ, "TORCHVET_HOME": folder, "KINETO_LOG_LEVEL": "6"}
        with subprocess.Popen([sys.executable, *arguments], stdout=output, env=env) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    root = psutil.Process(process.pid)
                    peak = max(peak, sum(one.memory_info().rss for one in (root, *root.children(recursive=True))))
                time.sleep(0.1)
        seconds = time.perf_counter() - began
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise click.ClickException(f"{' '.join(arguments)} failed:\n{text[-3000:]}")
    return seconds, peak, text


def harness(backend: str, level: str, keep: Path | None) -> tuple[float, int, int]:
    from torchvet.results.reader import merge, read_results

    with tempfile.TemporaryDirectory() as folder:
        out = keep or Path(folder, "results.jsonl")
        options = [f"--backend={backend}", f"--level={level}", f"--out={out}", "conformance/operators/test_opinfo.py"]
        seconds, peak, _ = measure(["-m", "torchvet", "check", *options], folder)
        [device] = merge(read_results(out).runs)
    return seconds, peak, sum(check.measured.get("trials", 0) for check in device.checks.values())


@click.command(help=__doc__)
@click.option("--backend", default="cpu", show_default=True, help="One on which no operator fails.")
@click.option("--level", default="standard", show_default=True)
@click.option("--rounds", default=3, show_default=True, help="With 0, only the memory of one run is measured.")
@click.option("--out", type=click.Path(path_type=Path), help="Keep the results file.")
@click.option("--as-the-loop", is_flag=True, hidden=True)
def main(backend: str, level: str, rounds: int, out: Path | None, as_the_loop: bool) -> None:
    if as_the_loop:
        click.echo(plain_loop(backend, level))
        return
    ours, plain, memory = [], [], 0
    for _ in range(max(rounds, 1)):
        seconds, peak, trials = harness(backend, level, out)
        ours.append(seconds)
        memory = max(memory, peak)
        click.echo(f"torchvet: {seconds:.1f} s, {trials:,} trials, {peak / 1e6:.0f} MB")
        if rounds:
            seconds, peak, text = measure([__file__, f"--backend={backend}", f"--level={level}", "--as-the-loop"], "")
            plain.append(seconds)
            click.echo(f"plain loop: {seconds:.1f} s, {int(text):,} trials, {peak / 1e6:.0f} MB")
            if int(text) != trials:
                raise click.ClickException("the two sides did not do the same work")
    ratio = statistics.median(ours) / statistics.median(plain) if plain else 0.0
    if plain:
        click.echo(f"Ratio: {ratio:.2f}; the goal is at most {MOST_RATIO}.")
    click.echo(f"Peak memory: {memory / 1e6:.0f} MB; the goal is under {MOST_MEMORY / 1e6:.0f}.")
    sys.exit(ratio > MOST_RATIO or memory > MOST_MEMORY)


if __name__ == "__main__":
    main()
