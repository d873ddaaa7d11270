"""In the parent: benchmark backends under the supervisor, and record the results."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from torchvet.bench.statistics import Speedup
from torchvet.contract.registry import Spec
from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.hosting.host import Host, explain
from torchvet.report import wording
from torchvet.results.records import BenchRecord
from torchvet.results.text import anonymous, printable
from torchvet.results.writing import ResultsWriter
from torchvet.supervisor.child import Died
from torchvet.supervisor.limits import Limits
from torchvet.supervisor.link import Message


def run_benchmarks(
    specs: Sequence[Spec], sizes: Sequence[int], limits: Limits, out: Path, say: Callable[[str], None]
) -> int:
    """Returns the exit status: 0 if every backend was there and gave right answers, however slowly."""
    hosts = [Host(spec, limits) for spec in specs]
    for host in hosts:  # a bad adapter or index must stop the run before any work
        with suppress(BackendUnavailable):
            host.start().kill()
    writer = ResultsWriter(out, "bench", {"backends": [anonymous(str(spec)) for spec in specs], "sizes": sizes})
    if writer.moved_to:
        say(f"The earlier {out} is kept as {writer.moved_to.name}.")
    status, finished = 0, False
    try:
        for host in hosts:
            backend = host.record
            writer.write(backend)
            if not backend.available:
                say(wording.unavailability(backend))
                status = 1
                continue
            say(f"Timing {wording.introduce(backend)}")
            for size, fields in _measurements(host, sizes):
                record = _record(backend.backend, backend.device, size, fields)
                writer.write(record)
                say(f"  MLP training step against the CPU, size {size}: {wording.speed(record)}")
                status |= record.speedup is None
        finished = True
    finally:
        writer.close(status if finished else None)
    return status


def _measurements(host: Host, sizes: Sequence[int]) -> Iterator[tuple[int, Message]]:
    """Each size has a process of its own, so that none inherits another's crash or caches."""
    for size in sizes:
        try:
            with host.start("torchvet.bench.timing:serve") as child:
                child.send({"size": size}, cold=True)  # its first step may compile kernels
                fields = child.receive()
                child.close()
        except Died as death:
            fields = {"verdict": "failed", "message": f"{death.outcome}: {explain(death)}"}
        except TorchvetError as error:  # it was there a moment ago
            fields = {"verdict": "failed", "message": str(error)}
        yield size, fields


def _record(backend: str, device: str | None, size: int, fields: Message) -> BenchRecord:
    if "verdict" in fields:
        fields["message"] = printable(anonymous(fields["message"]))
    else:
        speedup = Speedup.of(fields["cpu_times"], fields["device_times"])
        fields |= {"speedup": speedup.estimate, "speedup_low": speedup.low, "speedup_high": speedup.high}
        fields["verdict"] = speedup.verdict
    return BenchRecord(
        backend=backend,
        device=device,
        workload="mlp",
        size=size,
        mode="training",
        precision="float32",
        **fields,
    )
