"""Compare `torchvet predict` with really running twenty models that are not built in. "unknown" counts as a miss.

Run it in the backend's own environment, with results of level standard. A model's truth is one training step on the
device, judged as the bench judges it: call by call, and as a whole.
"""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import click
import torch
from blind_jobs import JOBS

import torchvet
from torchvet.analysis.evidence import evidence_of
from torchvet.calls.call import CPU
from torchvet.errors import one_line
from torchvet.oracle.judge import Mismatch
from torchvet.results.reader import merge, read_runs
from torchvet.selection.step_calls import step_calls
from torchvet.workloads.reference import StepReference
from torchvet.workloads.step import Place, StepRunner

LEAST_SHARE = 0.9
_MOST_SECONDS = 900


def run_for_real(name: str, number: int) -> str:
    backend = torchvet.get_backend(name)  # first: a backward pass on the CPU would break xla's own
    torch.ones(1).to(backend.device(backend.index)).cpu()
    torch.manual_seed(0)
    workload = JOBS[number]()
    [batch] = workload.train_data
    reference, place = StepReference(workload, batch, training=True), Place.of(backend)
    try:
        StepRunner.of(workload, place, training=True).step(batch)
        reference.judge_step(backend, place)
        reference.judge_calls(backend, place, batch)
    except Mismatch as error:
        return f"wrong {one_line(error)}"
    except Exception as error:
        return f"does-not-run {one_line(error)}"
    return "right"


def truth(name: str, results: Path, number: int) -> str:
    """In a process of its own, since a backend may crash."""
    command = [sys.executable, __file__, name, str(results), f"--only={number}"]
    try:
        run = subprocess.run(command, capture_output=True, text=True, timeout=_MOST_SECONDS, check=True)
    except subprocess.SubprocessError as error:
        return f"does-not-run {type(error).__name__}"
    return run.stdout.splitlines()[-1]


@click.command(help=__doc__)
@click.argument("backend")
@click.argument("results", type=click.Path(exists=True, path_type=Path))
@click.option("--only", type=int, hidden=True)
def main(backend: str, results: Path, only: int | None) -> None:
    if only is not None:
        click.echo(run_for_real(backend, only))
        return
    evidence = evidence_of([one for one in merge(read_runs([results], click.echo)) if one.backend.adapter == backend])
    pairs = []
    for number, job in enumerate(JOBS):
        torch.manual_seed(0)
        name, workload = job.__name__, job()
        prediction = evidence.predict(step_calls(workload, workload.train_data, CPU, training=True))
        real = truth(backend, results, number)
        pairs.append((prediction.verdict, real.partition(" ")[0]))
        why = [*(hit.title for hit in prediction.hits), *prediction.uncovered][:2]
        click.echo(f"{name}: predicted {prediction.verdict} {why or ''}; really {real[:200]}")
    agreed, false_passes = sum(one == other for one, other in pairs), pairs.count(("right", "wrong"))
    click.echo(f"{agreed} of {len(pairs)} agree, and {false_passes} that are wrong were predicted right.")
    sys.exit(agreed < LEAST_SHARE * len(pairs) or bool(false_passes))


if __name__ == "__main__":
    main()
