"""Judge the bench and "auto" under planted cost models. Every figure is simulated.

The truth comes from a plain loop under the same planted clock. The bench must find each ladder's crossover within
one rung, and for twenty models that it never saw, "auto" must cost on average within 5% of the better device.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import click
from suite import results_of, run_torchvet

from torchvet.bench.plan import MODELS
from torchvet.sim import COSTS_VARIABLE

COST_MODELS = ("latency=4e-4,rate=2e10", "latency=1e-3", "latency=5e-3,rate=1e12,bandwidth=1e11,startup=30")
MOST_REGRET = 0.05
# "auto" never takes sim, so this adapter passes it off as hardware.
ADAPTER = """
import torchvet
from torchvet import sim

class Planted(torchvet.Backend):
    name = "planted"
    device_type = "sim"

    def load(self):
        sim.load()
"""


def true_costs(job: Any) -> dict[str, float]:
    import torch
    from plain_loop import start

    return {place: start(job, torch.device(place), int)(0) for place in ("cpu", "sim")}


def truths(env: Mapping[str, str], adapter: str) -> tuple[dict[str, int], list[tuple[str, str, dict[str, float]]]]:
    """In a child: each ladder's first size at which the device wins; each other model's choice and costs."""
    os.environ.update(env)
    from other_models import other_models

    import torchvet
    from torchvet.workloads.models import BUILDERS
    from torchvet.workloads.workload import adam

    torchvet.get_backend(adapter)
    crossovers = dict.fromkeys(MODELS, 1)
    for name in MODELS:
        while (costs := true_costs(BUILDERS[name](crossovers[name])))["sim"] >= costs["cpu"]:
            crossovers[name] *= 2
    choices = []
    for name, model, batch in other_models():
        job = torchvet.Workload(model, [(batch,)], lambda model, batch: model(*batch).square().mean(), adam)
        choices.append((name, torchvet.select_device("auto", model, batch).device.type, true_costs(job)))
    return crossovers, choices


def is_met(costs: str, folder: Path) -> bool:
    # The clock is planted, so more threads would only compete for the cores.
    env = {COSTS_VARIABLE: costs, "TORCHVET_HOME": str(folder), "OMP_NUM_THREADS": "1"}
    adapter, out = folder / "planted.py", folder / "bench.jsonl"
    options = [f"--backend={adapter}", "--budget=3000", *(f"--workload={name}" for name in MODELS)]
    records = results_of("bench", *options, env=env, out=out).benches.values()
    run_torchvet("rules", folder / "check.jsonl", out, env=env)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        crossovers, choices = pool.apply(truths, (env, str(adapter)))

    click.echo(f"\nSimulated, with {costs}:")
    met = True
    for name, true in crossovers.items():
        found = min((one.size for one in records if one.workload == name and one.verdict == "faster"), default=0)
        met &= true / 2 <= found <= true * 2
        click.echo(f"  {name:28}wins from size {true}; the bench found {found or 'none'}")
    regrets = []
    for name, chosen, seconds in choices:
        regrets.append(seconds[chosen] / min(seconds.values()) - 1)
        speedup = seconds["cpu"] / seconds["sim"]
        click.echo(f"  {name:28}speed-up {speedup:6.2f}; auto took {chosen}, which costs {regrets[-1]:.0%} more")
    right = sum(regret == 0 for regret in regrets)
    click.echo(f"  Right for {right} of {len(regrets)}; on average {fmean(regrets):.1%} over the better device.")
    return met and fmean(regrets) <= MOST_REGRET


@click.command(help=__doc__)
@click.option("--costs", "cost_models", multiple=True, default=COST_MODELS, show_default=True)
def main(cost_models: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "planted.py").write_text(ADAPTER)
        results_of("check", f"--backend={folder / 'planted.py'}", "--level=quick", out=folder / "check.jsonl")
        verdicts = [is_met(costs, folder) for costs in cost_models]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
