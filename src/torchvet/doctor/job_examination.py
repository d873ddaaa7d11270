"""The order in which a job is examined."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from torchvet.analysis.speedup import ROUNDS
from torchvet.doctor import findings, leak_findings
from torchvet.doctor.examination import Examination
from torchvet.doctor.job_process import JobProcess, PhaseFailed
from torchvet.errors import TorchvetError
from torchvet.worker.link import Message
from torchvet.worker.worker import WorkerLost

START = ("import", "first batch", "first step", "first validation batch", "first validation step")
_NO_FALLBACK_SIGNAL = "The backend announces no fallbacks, so only torch's built-in CPU fallback would be seen."
# For each mode, its phases and the loading of their data alone.
_LOOPS = {
    "training": {"training": "loading train_data", "validation": "loading val_data"},
    "inference": {"inference": "loading data"},
}


class JobExamination(Examination):
    _is_watched = True

    def _examine(self) -> None:
        subject, backend = self._process.subject, self._process.worker
        self._process.answer("import")
        if subject.precision == "autocast" and "autocast" not in backend.record.capabilities:
            raise TorchvetError(f"{backend.record.backend} has no autocast")
        for part in START:
            self._start(part)
        is_compared = self._twin is not self._process
        if is_compared:
            self._look_for_fallbacks()
            if self._is_watched:
                self._compare("comparison")
            else:
                self._compare_whole(must_be_judged=True)
        for phase, loading in _LOOPS[subject.mode].items():
            self._loop(phase, self._loop(loading, {}))
        self._time()
        if is_compared and self._is_watched:
            self._compare("comparison of later batches")

    def _start(self, part: str) -> None:
        answer = self._process.answer(part)
        if answer.get("is_unwatchable"):
            self._is_watched = False
            self.notes.append("The job does not run under a dispatch mode, so single operators are not seen.")
        if answer and part.endswith("batch"):
            self.findings += leak_findings.prefetch(answer, self._process.worker.limits.max_memory)

    def _look_for_fallbacks(self) -> None:
        answer = self._process.answer("fallbacks")
        self.findings += findings.fallbacks(answer)
        self.notes += [_NO_FALLBACK_SIGNAL] * (not answer["has_signal"])

    def _compare(self, phase: str) -> bool:
        """Whether it found what stops a step."""
        try:
            if not (comparison := self._process.answer(phase)):
                return False
            obstacles = any(comparison[kind] for kind in ("misplaced", "missing", "raises"))
            try:
                with suppress(PhaseFailed):
                    if comparison["wrong"]:
                        self._process.run("reproduction")
            finally:
                self._add_new(findings.of_operators(comparison, self._process.scripts))
            if comparison["error"]:
                self._lacks(f"The comparison of operators ended early, on {comparison['error']}")
            elif not (obstacles or comparison["wrong"]):
                self._note_what_was_not_compared(comparison)
                if phase == "comparison":
                    self._compare_whole(must_be_judged=bool(comparison["unjudged"]))
        except PhaseFailed as failure:
            self._lacks(f"The {failure.phase} with the CPU did not finish: {failure.reason}")
            return False
        return obstacles

    def _compare_whole(self, *, must_be_judged: bool) -> None:
        answer = self._process.answer("comparison of a whole step")
        if "wrong" in answer:
            self.findings.append(findings.divergence_of_the_step(answer["wrong"]))
        if "unjudged" in answer:
            self.notes.append(f"A whole step cannot be compared with the CPU's: {answer['unjudged']}.")
            self.is_complete &= not must_be_judged

    def _loop(self, phase: str, loading: Message) -> Message:
        if growth := self._process.answer(phase):
            self._judge_growth(phase, growth, loading)
        return growth

    def _time(self) -> None:
        """In turns, so that a busy spell of the machine weighs on both."""
        self._process.answer("timing")
        has_twin = self._twin is not self._process and self._on_the_twin("timing")
        for _ in range(ROUNDS):
            self.device_times.append(self._process.run("timing")["seconds"])
            if has_twin:
                with suppress(PhaseFailed, WorkerLost):
                    self.cpu_times.append(self._twin.run("timing")["seconds"])

    def _on_the_twin(self, phase: str) -> Message | None:
        with suppress(PhaseFailed, WorkerLost):
            return self._twin.answer(phase)
        return None

    def _start_of(self, process: JobProcess) -> dict[str, Sequence[float]]:
        return {part: span for part, span in process.spans.items() if part in START}

    def _refuse_bad_input(self, failure: PhaseFailed, twins: PhaseFailed) -> None:
        if failure.error and twins.error and twins.phase in START and twins.error["cause"] != "memory":
            raise TorchvetError(twins.error["as_bad_input"])

    def _finds_the_obstacle(self, failure: PhaseFailed) -> bool:
        return failure.phase in START and failure.phase.endswith("step") and self._compare("comparison")
