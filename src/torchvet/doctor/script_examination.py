"""Examining a script. It runs once, on its own course, and says what it has seen as it goes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from torchvet.doctor import findings, leak_findings
from torchvet.doctor.examination import Examination
from torchvet.doctor.job_process import JobProcess, PhaseFailed
from torchvet.errors import TorchvetError
from torchvet.worker.link import Message
from torchvet.worker.worker import WorkerLost, with_output

_OF_TORCH = ("aten.", "prim.", "prims.", "profiler.", "c10d.", "_c10d_functional.")
_NO_FALLBACK_SIGNAL = "The backend announces no fallbacks, so none would be seen."


class ScriptExamination(Examination):
    def _examine(self) -> None:
        process = self._process
        try:
            self._run_the_script()
        except PhaseFailed as failure:
            if "seen" not in process.news:
                raise
            if "is_compared" not in process.news:  # or only the search for a smaller reproducer has failed
                self._lacks(f"The comparison of whole calls did not finish: {failure.reason}")
        finally:
            if comparison := process.news.get("comparison"):
                self._add_new(findings.of_operators(comparison, process.scripts))
        seen = process.news["seen"]
        for batch in seen["loaders"]:
            self._add_new(leak_findings.prefetch(batch, process.worker.limits.max_memory))
        if self._twin is not process:
            self.findings += findings.fallbacks(seen["fallbacks"])
            self.notes += [_NO_FALLBACK_SIGNAL] * (not seen["fallbacks"]["has_signal"])
            self._note_what_was_not_compared({"unjudged": (), "random": process.news["comparison"]["random"]})
            # Whole calls cover the kernels behind torch's functions, but not one that the script calls by itself.
            if foreign := [one for one in process.news["comparison"]["unjudged"] if not one.startswith(_OF_TORCH)]:
                self._lacks(f"The CPU cannot run {', '.join(foreign)}, so its results were not compared")
        for phase, growth in seen["phases"].items():
            self._judge_growth(phase, growth, {})
        self._say_what_was_seen(seen)

    def _run_the_script(self) -> None:
        try:
            self._process.answer("steps")
        except PhaseFailed as failure:
            if not (failure.error and self._process.news.get("was_cut")):
                raise
            # It may count on whole epochs, as `next(batches)` does.
            self._process.cuts_epochs = self._twin.cuts_epochs = False
            self._process.answer("steps")

    def _say_what_was_seen(self, seen: Message) -> None:
        if not seen["has_used_the_device"]:
            self._lacks(f"The script never used {self._process.worker.record.backend}: it put no tensor on it")
        elif self._twin is not self._process and not self._process.news["comparison"]["compared"]:
            self._lacks("No call of the script could be compared with the CPU")
        if seen["lacks_training"]:
            self._lacks("The script has an optimizer, but had not begun to train. Give it more --steps")
        counts = ", ".join(f"{count} of {phase}" for phase, count in seen["steps"].items()) or "none"
        self.notes.append(f"Steps seen: {counts}. The script {'was stopped' if seen['was_stopped'] else 'ended'} then.")
        if short := [phase for phase, growth in seen["phases"].items() if growth["is_short"]]:
            self.notes.append(f"With so few steps of {' and '.join(short)}, a leak shows only if a variable grows.")
        if written := seen["written"]:
            more = f" and {len(written) - 3} more" * (len(written) > 3)
            self.notes.append(f"What it wrote was thrown away: {', '.join(written[:3])}{more}.")

    def _start_of(self, process: JobProcess) -> dict[str, Sequence[float]]:
        return dict(process.news.get("start", {}))

    def _on_the_twin(self, phase: str) -> Message | None:
        with suppress(PhaseFailed, WorkerLost):
            self._twin.answer("steps")
        growth: Message | None = self._twin.news.get("seen", {}).get("phases", {}).get(phase)
        return growth

    def _refuse_bad_input(self, failure: PhaseFailed, twins: PhaseFailed) -> None:
        if twins.phase != "start" or "first step" in self._start_of(self._twin):
            return
        if failure.error and twins.error and twins.error["cause"] != "memory":
            raise TorchvetError(f"the script raises on the CPU too: {twins.error['summary']}{twins.error['line']}")
        if twins.death and "exit_status" in self._twin.news:
            status = f"the script exits with status {self._twin.news['exit_status']} on the CPU too, before any step"
            raise TorchvetError(with_output(status, twins.death.output))
