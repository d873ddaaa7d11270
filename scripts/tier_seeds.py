"""Run the checks of every tier on sim's GPU-like profiles, with one seed after another. All must pass.

Each profile has one worker for all its seeds, which are those of `torchvet check --seed`.
"""

from __future__ import annotations

import os
import sys
from contextlib import closing

import click
from suite import ROOT

from torchvet.analysis import tiers
from torchvet.backend.registry import Spec
from torchvet.runner.check_runner import CheckRunner
from torchvet.runner.targets import Targets
from torchvet.sim import profiles
from torchvet.worker.limits import Limits

# They are in no tier, but they too meet the fused encoder.
FUSED = (
    "training::test_encoder_ignores_padding_at_inference",
    "training::test_models_run_with_gradients_switched_off[inference_mode]",
)


def failing_seeds(profile: str, seeds: range) -> set[int]:
    os.environ[profiles.VARIABLE] = profile
    wanted, failing = tiers.all_members() | set(FUSED), set()
    with closing(CheckRunner(Spec("sim"), Limits.of(), Targets([]), ROOT, seed=0, echo=None)) as runner:
        listed, problems = runner.checks()
        checks = [check for check in listed if check.id in wanted]
        if len(checks) != len(wanted):
            raise click.ClickException("\n".join(problems) or runner.record.reason)
        for runner.seed in seeds:
            for check in checks:
                if (verdict := runner.run(check)[0]).outcome != "pass":
                    failing.add(runner.seed)
                    click.echo(f"{profile}, seed {runner.seed}: {verdict.outcome}: {check.id}: {verdict.message}")
    return failing


@click.command(help=__doc__)
@click.option("--seeds", default=100, show_default=True)
@click.option("--profile", "names", multiple=True, help="By default, each profile with a GPU's arithmetic.")
def main(seeds: int, names: tuple[str, ...]) -> None:
    alarms = 0
    for name in names or [name for name, profile in profiles.PROFILES.items() if profile.gpu_arithmetic]:
        alarms += (failed := len(failing_seeds(name, range(seeds))))
        click.echo(f"{name}: every tier is earned on {seeds - failed} of {seeds} seeds")
    sys.exit(bool(alarms))


if __name__ == "__main__":
    main()
