"""One visit to the doctor, from the job's name to the results file."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from statistics import median
from typing import Any

from torchvet.bench.recording import workload_label
from torchvet.bench.running import NOTHING_MEASURED
from torchvet.contract.registry import Spec
from torchvet.doctor.examination import Examination
from torchvet.doctor.findings import Finding
from torchvet.doctor.patient import Patient
from torchvet.errors import BackendUnavailable
from torchvet.hosting.host import Host
from torchvet.report import diagnosis, wording
from torchvet.results.reading import Visit
from torchvet.results.records import BackendRecord, DiagnosisRecord, FindingRecord
from torchvet.results.text import anonymous, map_text, printable
from torchvet.results.vocabulary import FINDING_KINDS
from torchvet.results.writing import ResultsWriter


def run_doctor(job: str, host: Host, steps: int, slow: float, out: Path, say: Callable[[str], None]) -> int:
    """Returns the exit status."""
    options = {"backends": [anonymous(str(host.spec))], "job": workload_label(job), "steps": steps}
    records: Sequence[FindingRecord | DiagnosisRecord] = []
    try:
        examination = _examine(job, host, steps, slow, say)
    except BackendUnavailable:
        say(wording.unavailability(host.record))
        status = 1
    else:
        visit = _visit(examination, host.record, workload_label(job))
        records = [*visit.findings, visit.summary]
        say("\n" + diagnosis.in_the_terminal(host.record, visit, f"torchvet repro {shlex.quote(str(out))} divergence"))
        status = 1 if visit.findings else 0 if examination.is_complete else NOTHING_MEASURED
    writer = ResultsWriter(out, "doctor", options)
    if writer.moved_to:
        say(f"The earlier {out} is kept as {writer.moved_to.name}.")
    for record in (host.record, *records):
        writer.write(record)
    writer.close(status)
    return status


def _examine(job: str, host: Host, steps: int, slow: float, say: Callable[[str], None]) -> Examination:
    def patient(host: Host, side: str) -> closing[Patient]:
        return closing(Patient(host, job, steps, lambda phase: say(f"  {side}: {phase}")))

    cpu = Host(Spec("cpu"), host.limits)
    with patient(host, printable(host.record.backend)) as own, patient(cpu, "CPU twin") as twin:
        examination = Examination(own, own if host.spec.source == "cpu" else twin, slow)
        examination.run()
    return examination


def _visit(examination: Examination, backend: BackendRecord, job: str) -> Visit:
    shared: dict[str, Any] = {"backend": backend.backend, "device": backend.device, "job": job}
    worst_first = sorted(examination.findings, key=lambda one: (not one.blocking, FINDING_KINDS.index(one.kind)))
    speedup = examination.speedup
    use, advice = _advice(examination, backend.backend)
    summary = DiagnosisRecord(
        **shared,
        start={part: round(seconds, 2) for part, seconds in examination.start_seconds.items()},
        device_seconds=median(examination.device_times) if examination.device_times else None,
        cpu_seconds=median(examination.cpu_times) if speedup else None,
        speedup=speedup.estimate if speedup else None,
        speedup_low=speedup.low if speedup else None,
        speedup_high=speedup.high if speedup else None,
        use=use,
        advice=advice,
        complete=examination.is_complete,
        notes=[printable(anonymous(note)) for note in examination.notes],
    )
    return Visit(summary, [FindingRecord(**shared, **_fields(finding)) for finding in worst_first])


def _fields(finding: Finding) -> dict[str, Any]:
    fields = asdict(finding) | {"evidence": "\n".join(finding.evidence)}
    return dict(map_text(fields, lambda text: printable(anonymous(text))))


def _advice(examination: Examination, backend: str) -> tuple[str | None, str]:
    """The device to use, if one can be named, and why."""
    blocking = [finding for finding in examination.findings if finding.blocking]
    if any(finding.cause == "backend" for finding in blocking):
        return "cpu", f"Use the CPU: this job does not run rightly on {backend}."
    if blocking:
        return None, "Mend the job, and then ask again which device to use."
    if not examination.is_complete:
        return "cpu", f"Use the CPU: it is not established that {backend} computes this job rightly."
    if not (speedup := examination.speedup):
        return None, "There is nothing to compare the speed with."
    if speedup.verdict == "faster":
        leaks = any(finding.kind == "leak" and finding.cause == "backend" for finding in examination.findings)
        return backend, f"Use {backend}: it is faster{', for runs short enough to outlast its leak' * leaks}."
    return "cpu", f"Use the CPU: {backend} is {'slower' if speedup.verdict == 'slower' else 'not clearly faster'}."
