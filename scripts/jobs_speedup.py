"""Time OpInfo's checks with one worker and with two, from start to exit. The outcomes must be the same.

A shared machine's speed drifts, so the two take turns, and the figure is the median of the rounds.
"""

import statistics
import sys
import time

import click
from suite import run_checks

LEAST_SPEEDUP = 1.6


def timed(selection: list[str], jobs: int) -> tuple[float, dict[str, str]]:
    """Return the seconds of one run, and its outcomes."""
    began = time.perf_counter()
    records = run_checks([*selection, f"--jobs={jobs}"], {})
    seconds = time.perf_counter() - began
    click.echo(f"--jobs {jobs}: {len(records):,} checks in {seconds:.1f} s")
    return seconds, {name: record.outcome for name, record in records.items()}


@click.command(help=__doc__)
@click.option("--backend", default="lazy", show_default=True)
@click.option("--rounds", default=3, show_default=True)
def main(backend: str, rounds: int) -> None:
    selection = [
        f"--backend={backend}",
        "conformance/operators/test_opinfo.py",
        "conformance/operators/test_generated.py",
    ]
    run_checks([*selection, "-k", "test_forward and tanh"], {})  # so that neither run pays for cold caches
    speedups, differing = [], 0
    for _ in range(rounds):
        (alone, first), (together, second) = timed(selection, 1), timed(selection, 2)
        speedups.append(alone / together)
        for name in sorted({name for name, _ in first.items() ^ second.items()}):
            differing += 1
            click.echo(f"{name}: {first.get(name)} with one worker, and {second.get(name)} with two")
    speedup = statistics.median(speedups)
    click.echo(f"Speed-up: {speedup:.2f}, where the goal is {LEAST_SPEEDUP}. {differing} outcomes differ.")
    sys.exit(bool(differing) or speedup < LEAST_SPEEDUP)


if __name__ == "__main__":
    main()
