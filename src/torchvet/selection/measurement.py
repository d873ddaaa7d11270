"""Measuring the user's very model on a device, and remembering it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.results import machine
from torchvet.results.machine import digest, machine_id
from torchvet.selection.eligibility import Job, Standing
from torchvet.selection.inventory import Device

if TYPE_CHECKING:
    from torchvet.results.records import BenchRecord

# Gives a workload's name, as the bench's worker knows it, and its size. The name holds inside the context.
Subject = Callable[[], AbstractContextManager[tuple[str, int | None]]]


def trial(device: Device, job: Job, likeness: str, subject: Subject | None) -> Standing | None:
    """What is remembered of a job with this `likeness`; else, given a `subject`, what measuring it shows."""
    key = digest(
        machine_id(),
        device.spec,
        device.name,
        device.versions,
        (*job[:2], job.work and job.work[:5], job.memory),
        likeness,
    )
    path = machine.home() / "measured" / f"{key}.jsonl"
    if path.is_file() and (record := _recall(path)):
        return _standing(record, "was measured earlier with this model")
    if subject is None:
        return None
    if job.precision == "autocast" and not device.has_autocast:
        return Standing("barred", "has no autocast")
    with subject() as (workload, size):
        record = _measure(device, job, workload, size, path)
    return _standing(record, "was measured with this model")


def _recall(path: Path) -> BenchRecord | None:
    from torchvet.results.reader import merge, read_results

    with suppress(TorchvetError):  # it can be measured again
        return next((one for device in merge(read_results(path).runs) for one in device.benches.values()), None)
    return None


def _measure(device: Device, job: Job, workload: str, size: int | None, path: Path) -> BenchRecord:
    from torchvet.backend.registry import Spec
    from torchvet.bench.measurement import BenchRunner
    from torchvet.bench.plan import Ladder, Plan
    from torchvet.results.writer import ResultsWriter, require_writable
    from torchvet.worker.limits import Limits

    runner = BenchRunner(Spec(device.source, device.device_index), Limits.of())
    if not runner.record.available:
        raise BackendUnavailable(f"{device.label} cannot be measured: {runner.record.reason}")
    [record] = runner.measure([Ladder(workload, job.mode, job.precision, (size,))], Plan.of())
    if record.failure == "workload":
        raise TorchvetError(f"the model cannot be measured: {record.message}")
    if record.reproduced or not record.failure:
        with suppress(TorchvetError):  # a read-only home costs only time
            require_writable(path)
            writer = ResultsWriter(path, "select", {})
            writer.write(runner.record)
            writer.write(record)
            writer.close(0)
    return record


def _standing(record: BenchRecord, measured: str) -> Standing:
    from torchvet.report.sentences import speed

    why = f"{measured} ({speed(record)})"
    if record.reproduced or record.failure in ("error", "wrong"):
        return Standing("defect", why)
    if record.failure == "memory":
        return Standing("barred", why)
    if record.verdict == "faster":
        return Standing("wins", why, record.speedup or 1.0)
    return Standing("loses" if record.verdict == "slower" else "unknown", why)
