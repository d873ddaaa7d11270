"""What `torchvet exec` adds to a training step of real models: with no defect that applies, and with one.

The device is the CPU, on which a step is shortest for our overhead. Steps with and without it take turns in one
process. The defects are those of a real backend's results, with or without one that the model meets.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path
from statistics import median

import click

import torchvet
from torchvet.analysis.evidence import evidence_of
from torchvet.analysis.prediction import Evidence, Trigger
from torchvet.backend.contract import Backend
from torchvet.backend.patches import Patches
from torchvet.calls.call import CPU
from torchvet.launcher.redirection import redirect
from torchvet.results.reader import merge, read_runs
from torchvet.routes.api import install
from torchvet.routes.known import Known
from torchvet.selection.step_calls import step_calls
from torchvet.workloads import loader
from torchvet.workloads.step import Place, StepRunner

# For each model, an operator that it calls often.
_MODELS = {"hf:distilbert/distilgpt2": "layer_norm", "resnet18": "relu"}
_GOALS = {"no defect applies": 1.05, "one applies": 1.3}
_ROUNDS, _STEPS = 9, 1


def seconds_of(runner: StepRunner, batch: object) -> float:
    """The process's own time, which other programs move less than the clock."""
    began = time.process_time()
    for _ in range(_STEPS):
        runner.step(batch)
    return time.process_time() - began


def ratio(backend: Backend, runner: StepRunner, batch: object, evidence: Evidence) -> float:
    """The rerouted calls are counted too. Checking their routes, in a first step, is not."""
    ratios = []
    for _ in range(_ROUNDS):
        before = seconds_of(runner, batch)
        with Patches() as patches:
            install(patches, backend, Known(evidence))
            redirect(patches, backend, click.echo)
            runner.step(batch)
            inside = seconds_of(runner, batch)
        ratios.append(2 * inside / (before + seconds_of(runner, batch)))
    return median(ratios)


@click.command(help=__doc__)
@click.argument("results", type=click.Path(exists=True, path_type=Path))
def main(results: Path) -> None:
    backend, known = torchvet.get_backend("cpu"), evidence_of(merge(read_runs([results], click.echo)))
    missed = False
    for name, operator in _MODELS.items():
        workload = loader.build(name, 1)
        [batch], runner = workload.train_data, StepRunner.of(workload, Place(CPU), training=True)
        prediction = known.predict(step_calls(workload, [batch], CPU, training=True))
        met = {one.title for one in (*prediction.hits, *prediction.doubts)}
        others = [one for one in known.triggers if one.title not in met]
        runner.step(batch)
        for (case, goal), more in zip(_GOALS.items(), ([], [Trigger("", "wrong", operator, [], [])]), strict=True):
            measured = ratio(backend, runner, batch, Evidence([*others, *more], known.right))
            click.echo(f"{name}, {case}: {measured:.3f} times the plain step (goal {goal})")
            missed |= measured > goal
    sys.exit(missed)


if __name__ == "__main__":
    main()
