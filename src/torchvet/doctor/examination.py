"""The order in which a job is examined, and when its CPU twin is asked."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from statistics import median

from torchvet.analysis.speedup import ROUNDS, Speedup
from torchvet.doctor import findings, leak_findings
from torchvet.doctor.findings import Finding
from torchvet.doctor.job_process import JobProcess, PhaseFailed
from torchvet.errors import TorchvetError
from torchvet.results.vocabulary import Cause
from torchvet.worker.link import Message
from torchvet.worker.worker import WorkerLost

START = ("import", "first batch", "first step", "first validation batch", "first validation step")
_LOOPS = {"training": "loading train_data", "validation": "loading val_data"}
_AGAIN = {
    True: "It happened again in a new process.",
    False: "It did not happen again in a new process.",
    None: "Afterwards no new process could use the device.",
}
# Imports are slow on any device.
_IMPORT_FACTOR = 6
# A step that is merely large is no stall.
_TIMES_THE_USUAL = 10


class Examination:
    def __init__(self, process: JobProcess, twin: JobProcess, slow_seconds: float) -> None:
        """On the CPU the process is its own twin."""
        self._process, self._twin, self._slow = process, twin, slow_seconds
        self.findings: list[Finding] = []
        # What could not be examined.
        self.notes: list[str] = []
        self.is_complete = True
        self._is_watched = True
        self.device_times: list[float] = []
        self.cpu_times: list[float] = []

    @property
    def start_seconds(self) -> dict[str, float]:
        return {part: seconds for part, seconds in self._process.seconds.items() if part in START}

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
        self._process.answer("import")
        if self._process.precision == "autocast" and "autocast" not in self._process.worker.record.capabilities:
            raise TorchvetError(f"{self._process.worker.record.backend} has no autocast")
        for part in START:
            self._start(part)
        if self._twin is not self._process:
            self._look_for_fallbacks()
            if self._is_watched:
                self._compare()
            else:
                self._compare_whole(must_be_judged=True)
        for phase, loading in _LOOPS.items():
            self._loop(phase, self._loop(loading, {}))
        self._time()

    def _start(self, part: str) -> None:
        answer = self._process.answer(part)
        if answer.get("is_unwatchable"):
            self._is_watched = False
            self.notes.append("The job does not run under a dispatch mode, so single operators are not seen.")
        if answer and part.endswith("batch"):
            data = "val_data" if "validation" in part else "train_data"
            self.findings += leak_findings.prefetch(data, answer, self._process.worker.limits.max_memory)

    def _look_for_fallbacks(self) -> None:
        answer = self._process.answer("fallbacks")
        self.findings += findings.fallbacks(answer)
        if not answer["has_signal"]:
            self.notes.append("The backend announces no fallbacks, so only torch's ready-made one would be seen.")

    def _compare(self) -> bool:
        """Whether it found what stops a step."""
        try:
            comparison = self._process.answer("comparison")
            obstacles = [*findings.misplaced(comparison), *findings.missing(comparison)]
            self.findings += obstacles
            if comparison["first"]:
                try:
                    with suppress(PhaseFailed):
                        self._process.answer("reproduction")
                finally:
                    self.findings.append(findings.divergence(comparison, self._process.script))
            elif comparison["error"]:
                self._lacks(f"The comparison of operators ended early, on {comparison['error']}")
            elif not obstacles:
                if unjudged := ", ".join(comparison["unjudged"]):
                    self.notes.append(
                        f"Not compared singly, as the CPU has no single answer to such a call: {unjudged}."
                    )
                if drawn := ", ".join(comparison["random"]):
                    self.notes.append(f"Not compared singly, as they may draw random numbers: {drawn}.")
                self._compare_whole(must_be_judged=bool(unjudged))
        except PhaseFailed as failure:
            self._lacks(f"The {failure.phase} with the CPU did not finish: {failure.death or failure.error['summary']}")
            return False
        return bool(obstacles)

    def _compare_whole(self, *, must_be_judged: bool) -> None:
        answer = self._process.answer("comparison of a whole step")
        if "wrong" in answer:
            self.findings.append(findings.divergence_of_the_step(answer["wrong"]))
        if "unjudged" in answer:
            self.notes.append(f"A whole step cannot be compared with the CPU's: {answer['unjudged']}.")
            self.is_complete &= not must_be_judged

    def _lacks(self, note: str) -> None:
        self.notes.append(f"{note}.")
        self.is_complete = False

    def _loop(self, phase: str, loading: Message) -> Message:
        if not (growth := self._process.answer(phase)):
            return {}
        # A deep prefetch has been reported, and filling it is no second leak.
        known = {finding.where for finding in self.findings}
        leaks = leak_findings.leaks(phase, growth, loading, lambda: self._on_the_twin(phase))
        self.findings += [leak for leak in leaks if leak.where not in known]
        if growth["not_finite"] and not any(finding.kind == "divergence" for finding in self.findings):
            self._explain_non_finite_loss(phase, growth["not_finite"][0])
        step, seconds = growth["slowest"]
        if seconds > max(self._slow, _TIMES_THE_USUAL * growth["usual_seconds"]):
            twin = self._on_the_twin(phase)
            cause: Cause = "unknown" if not twin else "job" if twin["slowest"][1] > seconds / 3 else "backend"
            self.findings.append(findings.stall(phase, step, seconds, growth["usual_seconds"], cause))
        has_gauge = self._twin is self._process or any(gauge["role"] == "device" for gauge in growth["gauges"])
        if phase == "training" and not has_gauge:
            self.notes.append("The backend has no memory counter, so a leak shows only if it takes host memory.")
        return growth

    def _explain_non_finite_loss(self, phase: str, step: int) -> None:
        twin = self._on_the_twin(phase)
        if twin and twin["not_finite"]:
            self.notes.append(f"The loss is not finite at step {twin['not_finite'][0]} on the CPU too.")
        else:
            is_shown = twin and self._process.precision == "float32"
            self.findings.append(findings.non_finite_loss(step, "backend" if is_shown else "unknown"))

    def _time(self) -> None:
        """In turns, so that a busy spell of the machine weighs on both."""
        self._process.answer("timing")
        has_twin = self._twin is not self._process and self._on_the_twin("timing")
        for _ in range(ROUNDS):
            self.device_times.append(self._process.run("timing")["seconds"])
            if has_twin:
                with suppress(PhaseFailed, WorkerLost):
                    self.cpu_times.append(self._twin.run("timing")["seconds"])

    def _slow_starts(self) -> Iterator[Finding]:
        usual = median(self.device_times) if self.device_times else None
        for part, seconds in self.start_seconds.items():
            limit = self._slow * (_IMPORT_FACTOR if part == "import" else 1)
            if part.endswith("step"):
                limit = max(limit, _TIMES_THE_USUAL * usual) if usual else float("inf")
            if seconds > limit:
                self._on_the_twin(part)
                yield findings.slow_start(part, self.start_seconds, self._twin.seconds.get(part), limit)

    def _on_the_twin(self, phase: str) -> Message | None:
        with suppress(PhaseFailed, WorkerLost):
            return self._twin.answer(phase)
        return None

    def _explain(self, failure: PhaseFailed) -> None:
        """Raises `TorchvetError` for a job that cannot start on the CPU either."""
        twins = failure if self._twin is self._process else None
        try:
            if not twins:
                self._twin.answer(failure.phase)
        except PhaseFailed as other:
            twins = other
        except (KeyboardInterrupt, WorkerLost):
            self.findings.append(findings.stop(failure, "unknown"))
            raise
        if twins and failure.error and twins.error and twins.phase in START and twins.error["cause"] != "memory":
            raise TorchvetError(twins.error["as_bad_input"])
        cause: Cause = "backend" if not twins else "job" if twins.phase == failure.phase else "unknown"
        stop = findings.stop(failure, cause)
        self.findings.append(stop)
        if (
            failure.error
            and not twins
            and failure.phase in START
            and failure.phase.endswith("step")
            and self._compare()
        ):
            self.findings.remove(stop)  # the comparison has named what stops the step
        elif failure.death and failure.death.outcome == "crash" and not twins:
            stop.measured["reproduced"] = again = self._process.fails_again(failure.phase)
            stop.evidence.insert(1, _AGAIN[again])
