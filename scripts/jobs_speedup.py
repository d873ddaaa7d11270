"""Time the operator checks with one worker and with two, from start to exit. The outcomes must be the same."""

import sys
import time

import click
from suite import run_checks

LEAST_SPEEDUP = 1.6


@click.command(help=__doc__)
@click.option("--backend", default="lazy", show_default=True)
def main(backend: str) -> None:
    selection = [f"--backend={backend}", "--area=operators"]
    run_checks([*selection, "-k", "test_forward and tanh"], {})  # so that neither run pays for cold caches
    seconds, outcomes = {}, {}
    for jobs in (1, 2):
        began = time.perf_counter()
        outcomes[jobs] = {name: one.outcome for name, one in run_checks([*selection, f"--jobs={jobs}"], {}).items()}
        seconds[jobs] = time.perf_counter() - began
        click.echo(f"--jobs {jobs}: {len(outcomes[jobs]):,} checks in {seconds[jobs]:.1f} s")
    differing = sorted({name for name, _ in outcomes[1].items() ^ outcomes[2].items()})
    for name in differing:
        click.echo(f"{name}: {outcomes[1].get(name)} with one worker, and {outcomes[2].get(name)} with two")
    click.echo(
        f"Speed-up: {seconds[1] / seconds[2]:.2f}, where the goal is {LEAST_SPEEDUP}. {len(differing)} outcomes differ."
    )
    sys.exit(bool(differing) or seconds[1] / seconds[2] < LEAST_SPEEDUP)


if __name__ == "__main__":
    main()
