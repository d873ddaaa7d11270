"""In the parent: benchmark backends, show how it goes, and write the results file."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from torchvet.bench.climbing import Rung
from torchvet.bench.measuring import measure
from torchvet.bench.plan import Ladder, Plan
from torchvet.bench.recording import workload_label
from torchvet.bench.statistics import PROCESSES
from torchvet.contract.registry import Spec
from torchvet.errors import BackendUnavailable
from torchvet.hosting.host import Host
from torchvet.report import wording
from torchvet.report.speed import speed_table
from torchvet.results.records import BackendRecord, BenchRecord
from torchvet.results.text import anonymous
from torchvet.results.writing import ResultsWriter
from torchvet.supervisor.limits import Limits

Say = Callable[[str], None]
NOTHING_MEASURED = 5


def rivals(specs: Sequence[Spec], named: Sequence[str]) -> list[Spec]:
    """The CPU is timed against itself only if it was named."""
    return [spec for spec in specs if spec.source != "cpu" or "cpu" in map(str.lower, named)]


def probed(specs: Sequence[Spec], limits: Limits) -> list[Host]:
    """A bad adapter or index raises here, before any work. A device that is named twice counts once."""
    hosts: dict[str | None, Host] = {}
    for spec in specs:
        host = Host(spec, limits)
        with suppress(BackendUnavailable):
            host.start().kill()
        hosts.setdefault(host.record.device, host)
    return list(hosts.values())


def supported(ladders: Sequence[Ladder], backend: BackendRecord) -> list[Ladder]:
    return [ladder for ladder in ladders if ladder.precision != "autocast" or "autocast" in backend.capabilities]


def went_wrong(record: BenchRecord, ladder_has_figures: bool) -> bool:
    """To run out of memory is a ladder's ordinary end, unless nothing fitted."""
    return record.failure is not None and not (record.failure == "memory" and ladder_has_figures)


def open_results(out: Path, hosts: Sequence[Host], plan: Plan, say: Say) -> ResultsWriter:
    options = {**plan._asdict(), "workloads": [workload_label(name) for name in plan.workloads]}
    writer = ResultsWriter(out, "bench", {"backends": [anonymous(str(host.spec)) for host in hosts], **options})
    if writer.moved_to:
        say(f"The earlier {out} is kept as {writer.moved_to.name}.")
    return writer


def run_benchmarks(hosts: Sequence[Host], ladders: Sequence[Ladder], plan: Plan, out: Path, say: Say) -> int:
    """Returns the exit status: 0 if every backend was there and gave right answers, however slowly."""
    writer = open_results(out, hosts, plan, say)
    status = None
    try:
        failed = measured = False
        for host in hosts:
            backend = host.record
            writer.write(backend)
            if not backend.available:
                say(wording.unavailability(backend))
                failed = True
                continue
            records, timed = [], set()
            for record in bench_backend(host, ladders, plan, say):
                writer.write(record)
                records.append(record)
                ladder = (record.workload, record.mode, record.precision)
                failed |= went_wrong(record, ladder in timed)
                timed.add(ladder)
            if records:
                say(speed_table(backend, records))
                measured = True
        status = 1 if failed else 0 if measured else NOTHING_MEASURED
    finally:
        writer.close(status)
    return status


def bench_backend(host: Host, ladders: Sequence[Ladder], plan: Plan, say: Say) -> Iterator[BenchRecord]:
    shown = ""

    def show(rung: Rung, process: int) -> None:
        nonlocal shown
        name = f"{workload_label(rung.ladder.workload)} {rung.ladder.mode}, {rung.ladder.precision}"
        # A line for each rung of the first process, which takes longest, and then one for each ladder.
        line = f"  process {process} of {PROCESSES}: {name}" + (
            f", size {rung.size}" * (process == 1 and bool(rung.size))
        )
        if line != shown:
            say(shown := line)

    say(f"Timing {wording.introduce(host.record)}")
    possible = supported(ladders, host.record)
    if len(possible) < len(ladders):
        say(f"  {host.record.backend} has no autocast, so that precision is left out.")
    if possible:
        yield from measure(host, possible, plan, show)
