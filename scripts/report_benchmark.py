"""Time `torchvet report` on made-up results of 10 backends, against parsing their JSON.

The goals: at most 5 times the parsing and under 1 GB at 20,000 checks a backend, linear up to ten times that, and a
page that is usable within 2 s. Both sides are whole processes, timed in CPU seconds and in turns. POSIX only.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import click
from browser import chromium
from made_up_results import write_results

BACKENDS = 10
MOST_RATIO = 5
MOST_MEMORY = 10**9
# Of the cost of a check in the larger run, over that in the smaller.
MOST_GROWTH = 1.25
MOST_PAGE_SECONDS = 2
# It keeps nothing, so that the report is held to the least that parsing can cost.
PARSE = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).glob("*.jsonl"):
    with path.open(encoding="utf-8") as file:
        for line in file:
            json.loads(line)
"""
# Each opens the page anew, and ends when that element can be seen.
VISITS = {
    "the overview": ("", "nav a[aria-current]"),
    "a cell's checks": ("#checks?column=acme3&area=operators", ".checks"),
    "a search of all backends": ("#checks?q=operator_66+float32", ".checks"),
    "one check": ("#check?column=acme3&id=operators::test_forward[operator_5-float32]", ".check"),
    "the operator map": ("#operators?column=acme3", ".map"),
}
# Playwright's own waits poll at ever longer intervals.
UNTIL_PAINTED = """async (selector) => {
  while (!document.querySelector(selector)) await new Promise((resume) => setTimeout(resume, 10));
  await new Promise((resume) => requestAnimationFrame(() => setTimeout(resume)));
}"""


class Cost(NamedTuple):
    seconds: float
    memory: int


def cost_of(*arguments: object) -> Cost:
    if sys.platform == "win32":
        raise click.ClickException("this benchmark reads a child's costs with wait4, which Windows lacks")
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise click.ClickException(f"python {arguments} failed")
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))


def measure(folder: Path, checks: int, failing: float, rounds: int) -> tuple[Cost, float]:
    """The report's cost, and its time over the parsing's. The report is left in `folder`."""
    results = folder / "results"
    results.mkdir(parents=True)
    for number in range(BACKENDS):
        write_results(results / f"acme{number}.jsonl", f"acme{number}", checks, failing)
    pairs = [
        (cost_of("-c", PARSE, results), cost_of("-m", "torchvet", "report", results, "--out", folder))
        for _ in range(rounds)
    ]
    report = Cost(median(made.seconds for _, made in pairs), max(made.memory for _, made in pairs))
    ratios = [made.seconds / parsed.seconds for parsed, made in pairs]
    size = sum(path.stat().st_size for path in results.iterdir())
    parsing = median(parsed.seconds for parsed, _ in pairs)
    click.echo(
        f"{BACKENDS} x {checks:,} checks, {size / 1e6:.0f} MB: parsing {parsing:.2f} s, "
        f"report {report.seconds:.2f} s, {median(ratios):.2f} times ({min(ratios):.2f} to {max(ratios):.2f}); "
        f"{report.memory / 1e6:.0f} MB; page {(folder / 'index.html').stat().st_size / 1e6:.1f} MB"
    )
    return report, median(ratios)


def slowest_visit(page_file: Path, rounds: int) -> float:
    """In seconds on the clock."""
    medians = []
    with chromium() as browser:
        for name, (address, ready) in VISITS.items():
            times = []
            for _ in range(rounds):
                page = browser.new_page()
                began = time.perf_counter()
                page.goto(page_file.as_uri() + address, wait_until="commit")
                page.evaluate(UNTIL_PAINTED, ready)
                times.append(time.perf_counter() - began)
                page.close()
            medians.append(median(times))
            click.echo(f"  from opening the file to {name}: {medians[-1]:.2f} s")
    return max(medians)


@click.command(help=__doc__)
@click.option("--checks", default=20_000, show_default=True, help="For each backend.")
@click.option("--scale", default=10, show_default=True, help="The larger run's multiple; 1 leaves it out.")
@click.option("--failing", default=0.08, show_default=True, help="The share of checks that fail.")
@click.option("--rounds", default=5, show_default=True)
def main(checks: int, scale: int, failing: float, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        small, ratio = measure(Path(scratch, "small"), checks, failing, rounds)
        goals = {
            f"at most {MOST_RATIO} times the parsing": ratio <= MOST_RATIO,
            "under 1 GB": small.memory < MOST_MEMORY,
            "usable within 2 s": slowest_visit(Path(scratch, "small", "index.html"), rounds) <= MOST_PAGE_SECONDS,
        }
        if scale > 1:
            large, large_ratio = measure(Path(scratch, "large"), checks * scale, failing, rounds=1)
            # By the ratio to parsing, since the machine's pace may have changed between the two.
            goals["linear in time"] = large_ratio <= MOST_GROWTH * ratio
            goals["linear in memory"] = large.memory <= MOST_GROWTH * scale * small.memory
    for goal, met in goals.items():
        click.echo(f"{'met' if met else 'MISSED'}: {goal}")
    sys.exit(0 if all(goals.values()) else 1)


if __name__ == "__main__":
    main()
