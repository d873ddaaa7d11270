"""Run checks on sim's sound profiles with one seed after another. None may go wrong, and every tier must be earned.

Each profile has one worker for all its seeds, which are those of `torchvet check --seed`. By default these are the
checks of the tiers. With --judged they are all checks of level standard whose verdict comes from the judge.
"""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from contextlib import closing
from dataclasses import replace
from typing import Any

import click
from suite import ROOT

from torchvet.analysis import tiers
from torchvet.backend.registry import Spec
from torchvet.results.cases import TEMPLATES
from torchvet.results.vocabulary import WENT_WRONG
from torchvet.runner.check_runner import CheckRunner
from torchvet.runner.messages import Check
from torchvet.runner.targets import Targets
from torchvet.sim import profiles
from torchvet.testing.operators.catalogue import cases
from torchvet.worker.limits import Limits

# They are in no tier, but they too meet the fused encoder.
FUSED = (
    "training::test_encoder_ignores_padding_at_inference",
    "training::test_models_run_with_gradients_switched_off[inference_mode]",
)
# The other areas time, count, compare exactly or start processes. `nox -s stability` repeats those.
JUDGED_AREAS = ("tensors", "autocast", "training", "operators", "models", "api")


def chosen_checks(runner: CheckRunner, *, judged: bool, opinfo: bool = True) -> list[Check]:
    """OpInfo's cases come last, since they need a worker of their own."""
    listed, problems = runner.checks()
    entries, more_problems = runner.entries() if judged and opinfo else ([], [])
    if problems or more_problems or not listed:
        raise click.ClickException("\n".join([*problems, *more_problems]) or runner.record.reason)
    wanted, by_id = tiers.all_members() | set(FUSED), {check.id: check for check in listed}
    wanted |= {one.id for one in listed if judged and one.area in JUDGED_AREAS and one.level != "full"} - {*TEMPLATES}
    made = [replace(by_id[case.template], id=case.id) for case, level in cases(entries) if level != "full"]
    return [*(check for check in listed if check.id in wanted), *made]


def false_alarms(profile: str, seeds: range, *, judged: bool, opinfo: bool, pattern: str) -> int:
    os.environ[profiles.VARIABLE] = profile
    counts, members = Counter[str](), tiers.all_members() if profiles.find(profile).full_runtime else ()
    with closing(CheckRunner(Spec("sim"), Limits.of(), Targets([]), ROOT, seed=0)) as runner:
        for check in chosen_checks(runner, judged=judged, opinfo=opinfo):
            for runner.seed in seeds if re.search(pattern, check.id) else ():
                [verdict] = runner.run(check)
                counts.update(checks=1, trials=verdict.measured.get("trials", 0))
                counts["differing"] += verdict.measured.get("error") != verdict.measured.get("cpu_error")
                if verdict.outcome in (*WENT_WRONG, "notrun") or (check.id in members and verdict.outcome != "pass"):
                    counts["alarms"] += 1
                    click.echo(f"{profile}, seed {runner.seed}: {verdict.outcome}: {check.id}: {verdict.message}")
    click.echo(
        f"{profile}: {counts['alarms']} false alarms in {counts['checks']:,} checks over {len(seeds)} seeds, with "
        f"{counts['trials']:,} trials of operators. In {counts['differing']:,} checks of operators the largest error "
        "was not the CPU's."
    )
    return counts["alarms"]


@click.command(help=__doc__)
@click.option("--seeds", default=100, show_default=True)
@click.option("--first", default=0, help="The first seed.")
@click.option("--judged", is_flag=True)
@click.option("--opinfo/--no-opinfo", default=True, help="Whether the judged checks include those of OpInfo.")
@click.option("--profile", "names", multiple=True, help="By default, each profile.")
@click.option("-k", "pattern", default="", help="Only checks whose id matches this regular expression.")
def main(seeds: int, first: int, names: tuple[str, ...], **choice: Any) -> None:
    chosen = range(first, first + seeds)
    sys.exit(bool(sum(false_alarms(name, chosen, **choice) for name in names or profiles.PROFILES)))


if __name__ == "__main__":
    main()
