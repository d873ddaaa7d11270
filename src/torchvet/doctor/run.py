"""One run of the doctor, from the job's name to the results file."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from statistics import median
from typing import Any

from torchvet.backend.registry import Spec
from torchvet.bench.run import NOTHING_MEASURED
from torchvet.bench.size_sweep import workload_label
from torchvet.doctor.examination import Examination
from torchvet.doctor.findings import Finding
from torchvet.doctor.job_examination import JobExamination
from torchvet.doctor.job_process import JobProcess, Subject
from torchvet.doctor.script_examination import ScriptExamination
from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.launcher.script import Script
from torchvet.report import diagnosis, sentences
from torchvet.results.commands import command_line
from torchvet.results.paths import anonymous
from torchvet.results.reader import Diagnosis
from torchvet.results.records import BackendRecord, DiagnosisRecord, FindingRecord
from torchvet.results.text import map_text, printable
from torchvet.results.vocabulary import FINDING_KINDS
from torchvet.results.writer import ResultsWriter
from torchvet.worker.limits import Limits

# The status that pytest gives.
_INTERRUPTED = 2


def run_doctor(subject: Subject, spec: Spec, limits: Limits, slow: float, out: Path, say: Callable[[str], None]) -> int:
    """Returns the exit status."""

    def process(spec: Spec, side: str, subject: Subject) -> closing[JobProcess]:
        return closing(JobProcess(spec, limits, subject, lambda phase: say(f"  {side}: {phase}")))

    words = [] if isinstance(subject.name, str) else subject.name
    label = workload_label(subject.name) if isinstance(subject.name, str) else _label_of_a_script(words)
    side, on_the_cpu = printable(spec.label(Path(spec.source).stem)), replace(subject, precision="float32")
    with process(spec, side, subject) as own, process(Spec("cpu"), "CPU twin", on_the_cpu) as twin:
        kind = ScriptExamination if words else JobExamination
        examination, status = kind(own, own if spec.source == "cpu" else twin, slow), None
        try:
            examination.run()
        except KeyboardInterrupt:
            examination.end_early("it was interrupted")
            status = _INTERRUPTED
        except TorchvetError as error:
            if own.worker.record.available and examination.findings:
                examination.end_early(str(error))
            elif own.worker.record.available or not isinstance(error, BackendUnavailable):
                raise
    backend, records = own.worker.record, list[FindingRecord | DiagnosisRecord]()
    if backend.available:
        result = _diagnosis(examination, backend, label)
        records, repro = [*result.findings, result.summary], command_line(["torchvet", "repro", str(out), "divergence"])
        say("\n" + diagnosis.in_the_terminal(backend, result, repro))
        if any(one.blocking and one.cause == "backend" and "during" in one.measured for one in result.findings):
            say(printable(_workaround(spec, out, words)))
        status = status or (1 if result.findings else 0 if examination.is_complete else NOTHING_MEASURED)
    elif status:
        raise KeyboardInterrupt
    else:
        say(sentences.unavailability(backend))
    options = {"backends": [anonymous(str(spec))], "job": label, "steps": subject.steps}
    options |= {"precision": subject.precision, "mode": subject.mode}
    writer = ResultsWriter(out, "doctor", options, say)
    for record in (backend, *records):
        writer.write(record)
    writer.close(status := 1 if status is None else status)
    return status


def _label_of_a_script(words: list[str]) -> str:
    """Without its arguments, which may hold secrets."""
    return printable(anonymous(Script.parse(words).name))


def _workaround(spec: Spec, out: Path, words: list[str]) -> str:
    if words:
        command = command_line(["torchvet", "exec", "--backend", str(spec), "--results", str(out), "--", *words])
        return f"To run it with those operators on the CPU: {command}"
    return f"To run it with those operators on the CPU: with torchvet.workarounds({str(spec)!r}, {str(out)!r}): ..."


def _diagnosis(examination: Examination, backend: BackendRecord, job: str) -> Diagnosis:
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
    return Diagnosis(summary, [FindingRecord(**shared, **_fields(finding)) for finding in worst_first])


def _fields(finding: Finding) -> dict[str, Any]:
    fields = asdict(finding) | {"evidence": "\n".join(finding.evidence)}
    return dict(map_text(fields, lambda text: printable(anonymous(text))))


def _advice(examination: Examination, backend: str) -> tuple[str | None, str]:
    """The device to use, if one can be named, and why."""
    blocking = [finding for finding in examination.findings if finding.blocking]
    if any(finding.cause == "backend" for finding in blocking):
        is_wrong = any(finding.kind == "divergence" for finding in blocking)
        return "cpu", f"Use the CPU: this job {'gives wrong results' if is_wrong else 'does not run'} on {backend}."
    if blocking:
        return None, "Fix the job, and then ask again which device to use."
    if not examination.is_complete:
        return "cpu", f"Use the CPU: it is not established that {backend} gives right results for this job."
    if not (speedup := examination.speedup):
        return None, "The speed was not compared with the CPU's."
    if speedup.verdict == "faster":
        leaks = any(finding.kind == "leak" and finding.cause == "backend" for finding in examination.findings)
        return backend, f"Use {backend}: it is faster{', for runs short enough to outlast its leak' * leaks}."
    return "cpu", f"Use the CPU: {backend} is {'slower' if speedup.verdict == 'slower' else 'not clearly faster'}."
