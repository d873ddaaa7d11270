"""In the parent: benchmark backends, show how it goes, and write the results file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from torchvet.analysis.speedup import PROCESSES
from torchvet.backend.registry import Spec
from torchvet.bench.dry_run import dry_run
from torchvet.bench.measurement import BenchRunner, Progress
from torchvet.bench.plan import Ladder, Plan
from torchvet.bench.size_sweep import Rung, workload_label
from torchvet.report import sentences
from torchvet.report.speed_table import speed_table
from torchvet.results.paths import anonymous
from torchvet.results.records import BackendRecord, BenchRecord, WorkFields
from torchvet.results.vocabulary import CALLS, Work
from torchvet.results.writer import ResultsWriter
from torchvet.runner.scheduler import Lane, Scheduler
from torchvet.worker.limits import Limits

Say = Callable[[str], None]
NOTHING_MEASURED = 5


class BenchLane(Lane, Protocol):
    """A `BenchRunner`, here or on a node."""

    spec: Spec

    def measure(self, ladders: Sequence[Ladder], plan: Plan, progress: Progress) -> Iterator[BenchRecord]: ...


def is_rival(spec: Spec, named: Sequence[str]) -> bool:
    """The CPU is timed against itself only if it was named."""
    return spec.source != "cpu" or "cpu" in map(str.lower, named)


def rivals(specs: Sequence[Spec], named: Sequence[str], limits: Limits) -> list[BenchRunner]:
    """A bad adapter or index raises here, before any work. A device that is named twice counts once."""
    runners: dict[str | None, BenchRunner] = {}
    for runner in [BenchRunner(spec, limits) for spec in specs if is_rival(spec, named)]:
        runners.setdefault(runner.record.device, runner)
    return list(runners.values())


def supported(ladders: Sequence[Ladder], backend: BackendRecord) -> list[Ladder]:
    return [ladder for ladder in ladders if ladder.precision != "autocast" or "autocast" in backend.capabilities]


def went_wrong(record: BenchRecord, ladder_has_figures: bool) -> bool:
    """To run out of memory is a ladder's ordinary end, unless nothing fitted."""
    return record.failure is not None and not (record.failure == "memory" and ladder_has_figures)


def open_results(out: Path, lanes: Sequence[BenchLane], plan: Plan, say: Say) -> ResultsWriter:
    backends = [anonymous(str(spec)) for spec in dict.fromkeys(lane.spec for lane in lanes)]
    options = {"backends": backends, **plan._asdict(), "workloads": [workload_label(name) for name in plan.workloads]}
    writer = ResultsWriter(out, "bench", options, say)
    for lane in lanes:
        writer.write(lane.record)
    return writer


def run_benchmarks(lanes: Sequence[BenchLane], ladders: Sequence[Ladder], plan: Plan, out: Path, say: Say) -> int:
    """Returns the exit status: 0 if every backend was there and gave right answers, however slowly."""
    writer, status = open_results(out, lanes, plan, say), None

    def time_device(_: object, lane: BenchLane, __: object) -> list[BenchRecord]:
        records = []
        for record in bench_backend(lane, ladders, plan, say):
            writer.write(record)
            records.append(record)
        return records

    try:
        for lane in (unavailable := [lane for lane in lanes if not lane.record.available]):
            say(sentences.unavailability(lane.record))
        failed, measured = bool(unavailable), False
        pools = {lane: [lane] for lane in lanes if lane.record.available}
        for ended in Scheduler(pools, say).run({lane: [[lane]] for lane in pools}, time_device, at_once=1):
            timed = set()
            for record in ended.result:
                failed |= went_wrong(record, (ladder := (record.workload, record.mode, record.precision)) in timed)
                timed.add(ladder)
            if timed:
                say(f"{ended.lane.place}:\n" * bool(ended.lane.node_id) + speed_table(ended.lane.record, ended.result))
                measured = True
        status = 1 if failed else 0 if measured else NOTHING_MEASURED
    finally:
        writer.close(status)
    return status


def bench_backend(lane: BenchLane, ladders: Sequence[Ladder], plan: Plan, say: Say) -> Iterator[BenchRecord]:
    shown = ""

    def show(rung: Rung, process: int) -> None:
        nonlocal shown
        name = f"{workload_label(rung.ladder.workload)} {rung.ladder.mode}, {rung.ladder.precision}"
        # A line for each rung of the first process, which takes longest, and then one for each ladder.
        line = f"  process {process} of {PROCESSES}: {name}" + (
            f", size {rung.size}" * (process == 1 and bool(rung.size))
        )
        line = f"  single calls, {rung.ladder.precision}" if rung.ladder.workload == CALLS else line
        if line != shown:
            say(shown := line)

    say(f"Timing {lane.place if lane.node_id else sentences.introduce(lane.record)}")
    possible = supported(ladders, lane.record)
    if len(possible) < len(ladders):
        say(f"  {lane.place} has no autocast, so that precision is left out.")
    left_out = dict.fromkeys(one.workload for one in possible if plan.is_default and one.is_real)
    for record in lane.measure(possible, plan, show) if possible else ():
        left_out.pop(record.workload, None)
        yield record
    if left_out:
        say(f"  The budget was too small for {', '.join(left_out)}. Name them with --workload, or raise --budget.")


def inspect(name: str, size: int | None, mode: str, limits: Limits, *, step: bool) -> tuple[str, Work]:
    """Whether the workload's function takes a size, and its work. With `step`, a real step must succeed too."""
    sizing, work = dry_run("torchvet.bench.worker_main:try_workload", limits, name, size, mode == "training", step)
    return sizing, WorkFields(**work).as_work()


def checked_ladders(plan: Plan, limits: Limits) -> list[Ladder]:
    """Raises `TorchvetError` for a workload that cannot take a step at its smallest size."""
    size = min(plan.sizes, default=None)
    return plan.ladders({name: inspect(name, size, plan.modes[0], limits, step=True)[0] for name in plan.own_workloads})
