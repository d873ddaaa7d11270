"""Look for false alarms: run level standard again and again on sound devices, each time with another seed.

The devices take turns, and every other run has all cores kept busy.
"""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import click
from suite import run_checks

from torchvet.report.wording import tally
from torchvet.results.vocabulary import WENT_WRONG
from torchvet.sim import profiles

# cpu stands twice: an odd number of turns gives each device both idle and busy runs.
DEVICES = (("cpu", ""), ("sim", "exact"), ("sim", "gpu"), ("sim", "dml"), ("cpu", ""))


@contextmanager
def busy_cores(count: int) -> Iterator[None]:
    # Each ends by itself, should this script be killed.
    spin = "import time\nend = time.monotonic() + 3600\nwhile time.monotonic() < end: pass"
    spinners = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


@click.command(help=__doc__)
@click.option("--runs", default=10, show_default=True)
@click.option("--only", type=click.Choice(["idle", "busy"]), help="Only that half of the runs.")
@click.option("--spinners", default=os.cpu_count(), help="Processes that make a run busy; 0 if other work does.")
def main(runs: int, only: str | None, spinners: int) -> None:
    alarms = 0
    for seed in range(runs):
        backend, profile = DEVICES[seed % len(DEVICES)]
        load = "busy" if seed % 2 else "idle"
        if only not in (None, load):
            continue
        began = time.monotonic()
        with busy_cores(spinners if load == "busy" else 0):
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
