"""Look for false alarms: run level standard again and again on sound devices, each time with another seed.

The devices take turns, and every other run has all cores kept busy.
"""

from __future__ import annotations

import sys
import time
from collections import Counter

import busy
import click
from suite import run_checks

from torchvet.report.sentences import tally
from torchvet.results.vocabulary import WENT_WRONG
from torchvet.sim import profiles

# cpu stands twice: an odd number of turns gives each device both idle and busy runs.
DEVICES = (("cpu", ""), ("sim", "exact"), ("sim", "gpu"), ("sim", "dml"), ("cpu", ""))


@click.command(help=__doc__)
@click.option("--runs", default=10, show_default=True)
@busy.options
def main(runs: int, only: str | None, spinners: int) -> None:
    alarms = 0
    for seed, load in busy.turns(runs, only, spinners):
        backend, profile = DEVICES[seed % len(DEVICES)]
        began = time.monotonic()
        results = run_checks([f"--backend={backend}", f"--seed={seed}"], {profiles.VARIABLE: profile})
        outcomes = tally(Counter(record.outcome for record in results.values()))
        click.echo(
            f"seed {seed}, {f'{backend} {profile}'.strip()}, {load}, {time.monotonic() - began:.0f} s: {outcomes}"
        )
        for record in results.values():
            if record.outcome in WENT_WRONG or record.outcome == "notrun":
                alarms += 1
                click.echo(f"  {record.outcome}: {record.id}: {record.message}")
    click.echo(f"False alarms: {alarms or 'none'}")
    sys.exit(bool(alarms))


if __name__ == "__main__":
    main()
