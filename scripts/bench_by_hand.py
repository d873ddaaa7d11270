"""Bench the four small models on a real backend, and compare its step times with those of a plain loop.

A shared machine's speed drifts within seconds. So in the bench's second and third process, another process times
the plain loop just before and just after each rung. Then "auto" must take the CPU for each ladder's largest rung.
"""

from __future__ import annotations

import json
import multiprocessing
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from importlib import import_module
from multiprocessing.pool import Pool
from pathlib import Path
from statistics import geometric_mean

import click
from suite import results_of, run_torchvet

from torchvet.analysis.speedup import ROUNDS
from torchvet.backend.registry import Spec
from torchvet.bench.measurement import BenchRunner
from torchvet.bench.plan import MODELS, Plan
from torchvet.bench.run import open_results
from torchvet.bench.size_sweep import Rung
from torchvet.results.records import BenchRecord
from torchvet.worker.limits import Limits

AGREEMENT = 0.15
_BUDGET, MOST_SECONDS = 100, 130
# The module whose `mark_step` ends a step, on backends that record graphs.
GRAPH_MODULES = {"lazy": "torch._lazy", "xla": "torch_xla.core.xla_model"}


def by_hand(backend: str, workload: str, size: int) -> float:
    from plain_loop import start

    import torchvet
    from torchvet.workloads.models import BUILDERS

    device = torchvet.get_backend(backend).device()
    end_step: Callable[[], object] = (
        import_module(GRAPH_MODULES[backend]).mark_step if backend in GRAPH_MODULES else int
    )
    return start(BUILDERS[workload](size), device, end_step)(0.3)


class Companion:
    """Times the plain loop between the bench's rungs."""

    def __init__(self, backend: str, pool: Pool) -> None:
        self.times: dict[tuple[str, int], list[float]] = defaultdict(list)
        self.seconds = 0.0
        self._backend, self._pool = backend, pool
        self._last: list[tuple[str, int]] = []

    def __call__(self, rung: Rung | None, process: int) -> None:
        # The first process is left alone, since it spends the budget by the clock.
        coming = [(rung.ladder.workload, rung.size or 1)] if rung and process > 1 else []
        began = time.monotonic()
        for one in (*self._last, *coming):
            self.times[one].append(self._pool.apply(by_hand, (self._backend, *one)))
        self._last = coming
        self.seconds += time.monotonic() - began


def default_bench(backend: str, companion: Companion, out: Path) -> list[BenchRecord]:
    plan, runner = Plan.of(MODELS, budget=_BUDGET), BenchRunner(Spec(backend), Limits.of())
    if not runner.record.available:
        raise click.ClickException(runner.record.reason)
    records = list(runner.measure(plan.ladders({}), plan, companion))
    companion(None, 0)
    writer = open_results(out, [runner], plan, click.echo)
    for record in records:
        writer.write(record)
    writer.close(0)
    return records


def agrees(record: BenchRecord, loops: list[float]) -> bool:
    bench, hand = geometric_mean(record.device_times[ROUNDS:]), geometric_mean(loops)
    click.echo(
        f"{record.workload:12}{record.size:3}  bench {1000 * bench:8.1f} ms, by hand {1000 * hand:8.1f} ms "
        f"({1000 * min(loops):.1f} to {1000 * max(loops):.1f}): {bench / hand - 1:+.0%}; "
        f"speed-up {record.speedup:.2g}, {record.verdict}"
    )
    return abs(bench / hand - 1) <= AGREEMENT


@click.command(help=__doc__)
@click.argument("backend")
def main(backend: str) -> None:
    with tempfile.TemporaryDirectory() as home:
        benches, checks, env = Path(home, "bench.jsonl"), Path(home, "check.jsonl"), {"TORCHVET_HOME": home}
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            companion, began = Companion(backend, pool), time.monotonic()
            records = default_bench(backend, companion, benches)
            seconds = time.monotonic() - began - companion.seconds
        click.echo(f"The default bench took {seconds:.0f} s.")
        largest = {one.workload: one.size for one in records if one.speedup}
        missed = seconds > MOST_SECONDS or not largest
        for one in records:
            if one.failure:
                click.echo(f"{one.workload:12}{one.size:3}  {one.verdict}: {one.message[:100]}")
            else:
                missed |= not agrees(one, companion.times[one.workload, one.size])

        results_of("check", f"--backend={backend}", "--level=quick", out=checks)
        click.echo(run_torchvet("rules", checks, benches, env=env))
        for workload, size in largest.items():
            choice = json.loads(run_torchvet("select", f"--workload={workload}", f"--size={size}", "--json", env=env))
            missed |= choice["backend"] != "cpu"
            click.echo(f"auto, for {workload} at size {size}: {choice['reason']}")
    sys.exit(missed)


if __name__ == "__main__":
    main()
