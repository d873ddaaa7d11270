"""Compare the cost model with really timing models that it never saw, and say what the choices of "auto" cost.

RESULTS are of `torchvet check` and `torchvet bench`, for this backend on this machine. Keep the machine idle.
The models are timed by a plain loop with none of the bench's code, on the device and on the CPU in turn.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import click
import torch
from plain_loop import start
from suite import run_torchvet
from torch import Tensor, nn
from unseen_models import JOBS

import torchvet
from torchvet.analysis.cost_fit import costs_of
from torchvet.analysis.costs import CONFIDENCE, Estimate
from torchvet.backend.contract import Backend
from torchvet.results.reader import merge, read_runs
from torchvet.workloads.estimate import estimate

_FACTOR, _SHARE, _MOST_LOST = 1.5, 0.8, 0.05
_ROUNDS, _ROUND_SECONDS = 3, 0.15


class _Growth(nn.Module):
    """Competing populations, whose rates are learned. It is not the bench's own chain of elementwise operators."""

    def __init__(self) -> None:
        super().__init__()
        self.rates = nn.Parameter(torch.ones(128))

    def forward(self, prey: Tensor) -> Tensor:
        hunters = 1 - prey
        for _ in range(5):
            meetings = prey * hunters
            prey, hunters = prey + 0.1 * (prey - prey * prey - meetings), hunters + 0.1 * (meetings - 0.5 * hunters)
        return self.rates * (prey + hunters)


def _populations(rows: int) -> Callable[[], torchvet.Workload]:
    return lambda: torchvet.Workload(
        _Growth(), [torch.rand(rows, 128)], lambda model, x: model(x).mean(), lambda all: torch.optim.SGD(all, 1e-5)
    )


# Work that a compiler can fuse: too small to gain from it, and large enough.
_FUSABLE = {"few_populations": _populations(8), "many_populations": _populations(32_768)}


class _Row(NamedTuple):
    name: str
    predicted: Estimate
    cpu_seconds: float
    device_seconds: float
    takes_device: bool

    @property
    def error(self) -> float:
        return _apart(self.predicted.device_seconds, self.device_seconds)

    @property
    def is_covered(self) -> bool:
        return self.predicted.low <= self.cpu_seconds / self.device_seconds <= self.predicted.high

    @property
    def lost(self) -> float:
        return (self.device_seconds if self.takes_device else self.cpu_seconds) / min(self[2:4]) - 1

    def __str__(self) -> str:
        device = f"device {1000 * self.device_seconds:8.1f} ms, predicted {1000 * self.predicted.device_seconds:8.1f}"
        cpu = f"CPU {1000 * self.cpu_seconds:6.1f}, predicted {1000 * self.predicted.cpu_seconds:6.1f}"
        interval, taken = "in" if self.is_covered else "OUTSIDE", "device" if self.takes_device else "CPU"
        return f"{self.name:26} {device}; {cpu}; {interval} the interval; auto takes the {taken}"


def _apart(one: float, other: float) -> float:
    return max(one / other, other / one)


def _rows(backend: Backend, results: list[Path]) -> Iterator[_Row]:
    [costs] = [one for one in map(costs_of, merge(read_runs(results, click.echo))) if one]
    for name, build in (JOBS | _FUSABLE).items():
        job = build()
        [batch] = job.train_data
        predicted = costs.estimate(estimate([job], batch, training=True)[1], "float32")
        try:
            sides = start(job, torch.device("cpu"), int), start(job, backend.device(), backend.synchronize)
        except RuntimeError as error:
            click.echo(f"{name} does not run, and counts as a miss: {str(error)[:100]}")
            continue
        cpu, device = map(median, zip(*([side(_ROUND_SECONDS) for side in sides] for _ in range(_ROUNDS)), strict=True))
        if predicted:
            yield _Row(name, predicted, cpu, device, torchvet.select_device("auto", job).backend != "cpu")


@click.command(help=__doc__)
@click.argument("name")
@click.argument("results", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(name: str, results: tuple[Path, ...]) -> None:
    rows, backend = [], torchvet.get_backend(name)
    with TemporaryDirectory() as home:
        os.environ["TORCHVET_HOME"] = home
        run_torchvet("rules", *results)
        for row in _rows(backend, list(results)):
            click.echo(row)
            rows.append(row)
    unseen = [one for one in rows if one.name in JOBS]
    near, covered = sum(one.error <= _FACTOR for one in unseen), sum(one.is_covered for one in unseen)
    click.echo(f"{near} of {len(JOBS)} step times are within a factor of {_FACTOR} (goal {_SHARE:.0%}).")
    click.echo(f"The median factor is {median(one.error for one in unseen):.2f}.")
    width = median(one.predicted.speedup_error for one in unseen)
    click.echo(
        f"{covered} of {len(unseen)} intervals hold the speed-up (claimed {CONFIDENCE:.0%}), within {width:.2f}."
    )
    lost = fmean(one.lost for one in rows)
    worst = max(one.lost for one in rows)
    click.echo(
        f'"auto" costs {lost:.1%} more than the better device (goal {_MOST_LOST:.0%}), and at worst {worst:.1%}.'
    )
    sys.exit(near < _SHARE * len(JOBS) or covered < CONFIDENCE * len(unseen) or lost > _MOST_LOST)


if __name__ == "__main__":
    main()
