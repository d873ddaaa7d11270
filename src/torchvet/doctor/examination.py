"""Turning a worker's answers into findings, and asking the CPU twin whose doing each is."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torchvet.analysis.speedup import ROUNDS, Speedup
from torchvet.doctor import findings, leak_findings
from torchvet.doctor.findings import Finding
from torchvet.doctor.job_process import JobProcess, PhaseFailed
from torchvet.results.vocabulary import Cause
from torchvet.worker.link import Message
from torchvet.worker.worker import WorkerLost

_AGAIN = {
    True: "It happened again in a new process.",
    False: "It did not happen again in a new process.",
    None: "Afterwards no new process could use the device.",
}
_NOT_COMPARED = {
    "unjudged": "the CPU cannot run them, or has several right answers",
    "random": "they may draw random numbers",
}
# Imports are slow on any device.
_IMPORT_FACTOR = 6
# A step that is merely large is no stall.
_TIMES_THE_USUAL = 10


class Examination:
    """A subclass knows the order in which a job, or a script, is examined."""

    def __init__(self, process: JobProcess, twin: JobProcess, slow_seconds: float) -> None:
        """On the CPU the process is its own twin."""
        self._process, self._twin, self._slow = process, twin, slow_seconds
        self.findings: list[Finding] = []
        # What could not be examined.
        self.notes: list[str] = []
        self.is_complete = True
        self._not_compared: set[str] = set()
        self.device_times: list[float] = []
        self.cpu_times: list[float] = []
        # Of a step. None if the examination ended before that was known.
        self._usual_seconds: float | None = None

    @property
    def start_seconds(self) -> dict[str, float]:
        return {part: end - began for part, (began, end) in self._start_of(self._process).items()}

    @property
    def speedup(self) -> Speedup | None:
        return Speedup.of(self.cpu_times, self.device_times) if len(self.cpu_times) == ROUNDS else None

    def run(self) -> None:
        """Whatever ends it early, the findings so far stay."""
        try:
            try:
                self._examine()
            except PhaseFailed as failure:
                self._lacks(f"The examination ended early, in the phase '{failure.phase}'")
                self._explain(failure)
        except WorkerLost as loss:
            self.end_early(str(loss))
            self.findings.append(findings.lost_device(str(loss)))
        self.findings += self._slow_starts()

    def end_early(self, reason: str) -> None:
        self._lacks(f"The examination ended early: {reason.splitlines()[0].rstrip('.')}")

    def _examine(self) -> None:
        raise NotImplementedError

    def _start_of(self, process: JobProcess) -> dict[str, Sequence[float]]:
        """The span of each part of the start."""
        raise NotImplementedError

    def _on_the_twin(self, phase: str) -> Message | None:
        """None if the twin does not get that far."""
        raise NotImplementedError

    def _refuse_bad_input(self, failure: PhaseFailed, twins: PhaseFailed) -> None:
        """Raise `TorchvetError` for a program that cannot start on the CPU either."""
        raise NotImplementedError

    def _finds_the_obstacle(self, failure: PhaseFailed) -> bool:
        """Whether a closer look has added a finding that names what stopped the phase."""
        return False

    def _lacks(self, note: str) -> None:
        self.notes.append(f"{note}.")
        self.is_complete = False

    def _add_new(self, found: Iterator[Finding]) -> None:
        """An operator that fails in a later batch too is one finding."""
        for finding in found:
            if finding.subject not in {one.subject for one in self.findings}:
                self.findings.append(finding)

    def _note_what_was_not_compared(self, comparison: Message) -> None:
        for kind, reason in _NOT_COMPARED.items():
            if new := [one for one in comparison[kind] if one not in self._not_compared]:
                self._not_compared.update(new)
                self.notes.append(f"These operators were not compared, because {reason}: {', '.join(new)}.")

    def _judge_growth(self, phase: str, growth: Message, loading: Message) -> None:
        if not phase.startswith("loading"):
            self._usual_seconds = max(self._usual_seconds or 0, growth["usual_seconds"])
        # A deep prefetch has been reported, and filling it is no second leak.
        known = {finding.where for finding in self.findings}
        leaks = leak_findings.leaks(phase, growth, loading, lambda: self._on_the_twin(phase))
        self.findings += [leak for leak in leaks if leak.where not in known]
        if growth["not_finite"] and not any(finding.kind == "divergence" for finding in self.findings):
            self._explain_non_finite_loss(phase, growth["not_finite"][0])
        seconds, step = _longest_wait(self._process, growth)
        if seconds > max(self._slow, _TIMES_THE_USUAL * growth["usual_seconds"]):
            twin = self._on_the_twin(phase)
            is_the_jobs = twin and _longest_wait(self._twin, twin)[0] > seconds / 3
            cause: Cause = "unknown" if not twin else "job" if is_the_jobs else "backend"
            self.findings.append(findings.stall(phase, step, seconds, growth["usual_seconds"], cause))
        has_gauge = self._twin is self._process or any(gauge["role"] == "device" for gauge in growth["gauges"])
        if phase in ("training", "inference") and not has_gauge:
            self.notes.append("The backend has no memory counter, so a leak shows only if it takes host memory.")

    def _explain_non_finite_loss(self, phase: str, step: int) -> None:
        twin = self._on_the_twin(phase)
        if twin and twin["not_finite"]:
            self.notes.append(f"The loss is not finite at step {twin['not_finite'][0]} on the CPU too.")
        else:
            self.findings.append(findings.non_finite_loss(step, self._process.subject.precision, bool(twin)))

    def _slow_starts(self) -> Iterator[Finding]:
        """A first step may compute for long, as when it compiles. No part is blamed for a loaded machine."""

        def lost(process: JobProcess, part: str) -> float | None:
            measure = process.timeline.waiting if part.endswith("step") else process.timeline.unloaded
            return measure(span) if (span := self._start_of(process).get(part)) else None

        usual = self._usual_seconds
        for part in self.start_seconds:
            limit = self._slow * (_IMPORT_FACTOR if part == "import" else 1)
            if part.endswith("step"):
                limit = max(limit, _TIMES_THE_USUAL * usual) if usual else float("inf")
            if (seconds := lost(self._process, part) or 0) > limit:
                self._on_the_twin(part)
                twins = lost(self._twin, part)
                cause: Cause = "unknown" if twins is None else "backend" if seconds - twins > limit / 2 else "job"
                yield findings.slow_start(part, self.start_seconds, twins, cause)

    def _explain(self, failure: PhaseFailed) -> None:
        twins = failure if self._twin is self._process else None
        try:
            if not twins:
                self._twin.answer(failure.phase)
        except PhaseFailed as other:
            twins = other
        except (KeyboardInterrupt, WorkerLost):
            self.findings.append(findings.stop(failure, "unknown"))
            raise
        if twins:
            self._refuse_bad_input(failure, twins)
        cause: Cause = "backend" if not twins else "job" if failure.is_like(twins) else "unknown"
        stop = findings.stop(failure, cause)
        self.findings.append(stop)
        if failure.error and not twins and self._finds_the_obstacle(failure):
            self.findings.remove(stop)
        elif failure.death and failure.death.outcome == "crash" and not twins:
            stop.measured["reproduced"] = again = self._process.fails_again(failure.phase)
            stop.evidence.insert(1, _AGAIN[again])


def _longest_wait(process: JobProcess, growth: Message) -> tuple[float, int]:
    """Its seconds and its step. Computing, as when a new shape is compiled, is no stall."""
    return max((process.timeline.waiting(span), step) for step, span in growth["slowest"])
