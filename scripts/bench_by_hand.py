"""Run the default bench on a real backend, and compare its step times with those of a plain loop.

The smallest and largest rung of each ladder are compared. Then "auto" must take the CPU for the largest.
"""

from __future__ import annotations

import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from statistics import geometric_mean, median

import click
from suite import results_of, run_torchvet

Rung = tuple[str, int]
AGREEMENT = 0.15
MOST_SECONDS = 130
PROCESSES = 3
# The module whose `mark_step` ends a step, on backends that record graphs.
GRAPH_MODULES = {"lazy": "torch._lazy", "xla": "torch_xla.core.xla_model"}


def by_hand(backend: str, rungs: Sequence[Rung]) -> list[float]:
    from plain_loop import seconds_a_step

    import torchvet
    from torchvet.workloads.ladders import BUILDERS

    device = torchvet.get_backend(backend).device()
    end_step: Callable[[], object] = (
        import_module(GRAPH_MODULES[backend]).mark_step if backend in GRAPH_MODULES else int
    )
    return [seconds_a_step(BUILDERS[name](size), device, seconds=0.7, end_step=end_step) for name, size in rungs]


def chosen_for(rung: Rung, home: str) -> dict[str, str]:
    options = (f"--workload={rung[0]}", f"--size={rung[1]}", "--json")
    return dict(json.loads(run_torchvet("select", *options, env={"TORCHVET_HOME": home})))


@click.command(help=__doc__)
@click.argument("backend")
def main(backend: str) -> None:
    with tempfile.TemporaryDirectory() as home:
        benches, checks = Path(home, "bench.jsonl"), Path(home, "check.jsonl")
        began = time.monotonic()
        records = results_of("bench", f"--backend={backend}", out=benches).benches.values()
        seconds = time.monotonic() - began
        timed = {(one.workload, one.size): one for one in records if one.speedup}
        ladders = [sorted(rung for rung in timed if rung[0] == name) for name in dict.fromkeys(n for n, _ in timed)]
        rungs = list(dict.fromkeys(ladder[end] for ladder in ladders for end in (0, -1)))
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            loops = [pool.apply(by_hand, (backend, rungs)) for _ in range(PROCESSES)]

        click.echo(f"The default bench took {seconds:.0f} s.")
        missed = seconds > MOST_SECONDS or not rungs
        for one in records:
            if one.failure:
                click.echo(f"{one.workload:12}{one.size:3}  {one.verdict}: {one.message[:100]}")
        for rung, times in zip(rungs, zip(*loops, strict=True), strict=True):
            bench, hand = geometric_mean(timed[rung].device_times), median(times)
            missed |= abs(bench / hand - 1) > AGREEMENT
            click.echo(
                f"{rung[0]:12}{rung[1]:3}  bench {1000 * bench:8.1f} ms, by hand {1000 * hand:8.1f} ms "
                f"({1000 * min(times):.1f} to {1000 * max(times):.1f}): {bench / hand - 1:+.0%}; "
                f"speed-up {timed[rung].speedup:.2g}, {timed[rung].verdict}"
            )

        results_of("check", f"--backend={backend}", "--level=quick", out=checks)
        click.echo(run_torchvet("rules", checks, benches, env={"TORCHVET_HOME": home}))
        for ladder in ladders:
            choice = chosen_for(ladder[-1], home)
            missed |= choice["backend"] != "cpu"
            click.echo(f"auto, for {ladder[-1][0]} at size {ladder[-1][1]}: {choice['reason']}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
