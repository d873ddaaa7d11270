"""Run the doctor on pretrained models, and time it against the same steps run plainly.

Sound devices must give no finding, and a fault in one operator must be traced to it. Start-up, which is all up to the
first step of each kind, is left out of both times. Needs transformers, timm, and the models' downloads.
"""

from __future__ import annotations

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from suite import ROOT

JOBS = ROOT / "tests" / "doctor" / "public_models.py"
MOST_RATIO = 10
SOUND = (("cpu", "exact"), ("sim", "exact"), ("sim", "gpu"))
# For each model: the fault, and where it must be found.
FAULTS = {
    "distilgpt2": ("tanh-is-coarse", "aten.tanh.default in model.transformer.h.0.mlp.act"),
    "resnet18": ("pooling-gradient-is-halved", "aten.max_pool2d_with_indices_backward.default in model.maxpool"),
}


def plain_seconds(job: str, name: str, steps: int) -> float:
    import torch

    import torchvet
    from torchvet.workloads.loader import build
    from torchvet.workloads.workload import make_optimizer

    backend, workload = torchvet.get_backend(name), build(job, None)
    model = workload.model.to(backend.device())
    optimizer = make_optimizer(workload, model)
    seconds = 0.0
    for training in (True, False):
        model.train(training)
        for step, batch in zip(range(steps + 1), itertools.cycle(workload.train_data)):
            began = time.perf_counter()
            with torch.set_grad_enabled(training):
                loss = workload.loss(model, torchvet.to_device(batch, backend.device()))
            if training:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            backend.synchronize(loss)
            seconds += (time.perf_counter() - began) * bool(step)
    return seconds


def doctor(job: str, backend: str, env: dict[str, str], *options: str) -> tuple[list[str], float]:
    """Where it finds something, and its seconds without the device's start-up."""
    from torchvet.results.reader import merge, read_results

    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "results.jsonl")
        command = [sys.executable, "-m", "torchvet", "doctor", job, f"--backend={backend}", f"--out={out}", *options]
        began = time.perf_counter()
        run = subprocess.run([*command, "--slow=100"], env={**os.environ, **env}, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if run.returncode not in (0, 1):
            raise click.ClickException(run.stdout + run.stderr)
        [visit] = merge(read_results(out).runs)[0].diagnoses.values()
    return [finding.where for finding in visit.findings], seconds - sum(visit.summary.start.values())


@click.command(help=__doc__)
@click.option("--model", "models", multiple=True, type=click.Choice(list(FAULTS)))
@click.option("--plainly", nargs=2, hidden=True)
def main(models: tuple[str, ...], plainly: tuple[str, str] | None) -> None:
    from torchvet.cli.scripts import STEPS

    if plainly:
        click.echo(plain_seconds(*plainly, STEPS))
        return
    failed = False
    for model in models or FAULTS:
        job = f"{JOBS}:{model}"
        for backend, profile in SOUND:
            env = {"TORCHVET_SIM_PROFILE": profile}
            found, seconds = doctor(job, backend, env)
            line = f"{model} on {backend}, {profile}: {found or 'no finding'}, in {seconds:.1f} s"
            failed |= bool(found)
            if profile == "exact":
                command = [sys.executable, __file__, "--plainly", job, backend]
                plain = float(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1])
                line += f"; plainly {plain:.1f} s, a ratio of {seconds / plain:.1f}"
                failed |= seconds > MOST_RATIO * plain
            click.echo(line)
        fault, where = FAULTS[model]
        found, _ = doctor(job, "sim", {"TORCHVET_SIM_FAULT": fault}, "--steps=18")
        click.echo(f"{model} with {fault}: {found}")
        failed |= found != [where]
    sys.exit(failed)


if __name__ == "__main__":
    main()
