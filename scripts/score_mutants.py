"""Count the mutants that level standard catches.

A run without a mutant notes which checks trigger each one. Then each is switched on, and those checks run again, the
quickest first, until one fails. No other check could, so this equals a whole run for each mutant, or is stricter.
"""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from mutants import mutant
from seeds import chosen_checks
from suite import ROOT

from torchvet.backend.registry import Spec
from torchvet.results.cases import case_of
from torchvet.results.vocabulary import DEFECTS, WENT_WRONG
from torchvet.runner.check_runner import CheckRunner
from torchvet.runner.messages import Check
from torchvet.runner.targets import Targets
from torchvet.worker.limits import Limits

LEAST_SHARE = 0.95
# A mutant that this many checks trigger and none catches counts as missed.
_MOST_TRIES = 25


def triggers(runner: CheckRunner, folder: Path) -> dict[int, list[Check]]:
    found: dict[int, list[tuple[float, Check]]] = defaultdict(list)
    for check in chosen_checks(runner, judged=True):
        (folder / "triggered").write_text("")
        [verdict] = runner.run(check)
        if verdict.outcome in WENT_WRONG:
            click.echo(f"Without a mutant, {verdict.outcome}: {check.id}: {verdict.message}")
        for number in set((folder / "triggered").read_text().split()) if verdict.outcome == "pass" else ():
            found[int(number)].append((verdict.duration, check))
    return {number: [check for _, check in sorted(timed, key=lambda pair: pair[0])] for number, timed in found.items()}


def uncaught(runner: CheckRunner, folder: Path, checks: dict[int, list[Check]]) -> set[int]:
    left = set()
    for number, triggering in checks.items():
        (folder / "active").write_text("")  # so that a new worker starts sound
        runner.worker.running()
        (folder / "active").write_text(str(number))
        if not any(runner.run(check)[0].outcome in DEFECTS for check in triggering[:_MOST_TRIES]):
            left.add(number)
    return left


@click.command(help=__doc__)
def main() -> None:
    mutants, spec = mutant.read(), Spec(str(mutant.PATH.with_name("adapter.py")))
    with TemporaryDirectory() as name, closing(CheckRunner(spec, Limits.of(), Targets([]), ROOT, seed=0)) as runner:
        os.environ["TORCHVET_MUTANT_FOLDER"], folder = name, Path(name)
        (folder / "active").write_text("")
        runner.explains = False
        checks, missed = triggers(runner, folder), set(range(len(mutants)))
        for needs_opinfo in (True, False):  # each change costs a new worker
            part = {
                number: [check for check in checks.get(number, ()) if bool(case_of(check.id)) == needs_opinfo]
                for number in sorted(missed)
            }
            missed = uncaught(runner, folder, part)
            click.echo(f"{len(mutants) - len(missed)} are caught {'by OpInfo' if needs_opinfo else 'in all'}.")
    for number in sorted(missed):
        click.echo(f"Missed, and triggered by {len(checks.get(number, ()))} checks: {mutants[number]}")
    click.echo(f"{len(mutants) - len(missed)} of {len(mutants)} mutants are caught. The goal is {LEAST_SHARE:.0%}.")
    sys.exit(len(missed) > (1 - LEAST_SHARE) * len(mutants))


if __name__ == "__main__":
    main()
