"""A job in a supervised worker, taken through its phases."""

from __future__ import annotations

import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from torchvet.backend.registry import Spec
from torchvet.doctor.blackbox import Whereabouts, create_blackbox, read_blackbox
from torchvet.doctor.timeline import Timeline
from torchvet.errors import TorchvetError, clipped, is_out_of_memory, is_refusal, one_line
from torchvet.results.text import MOST_MESSAGE
from torchvet.worker.limits import Limits
from torchvet.worker.link import Message, Request
from torchvet.worker.supervisor import Died
from torchvet.worker.worker import Worker, WorkerLost


class Phase(NamedTuple):
    order: Message
    needs: tuple[str, ...] = ()
    # It may be silent for long, as when kernels compile or workers start.
    is_cold: bool = False


PHASES = {
    "import": Phase({"do": "load"}, is_cold=True),
    "first batch": Phase({"do": "first_batch", "training": True}, ("import",), True),
    "first step": Phase({"do": "first_step", "training": True}, ("first batch",), True),
    "first validation batch": Phase({"do": "first_batch", "training": False}, ("first batch",), True),
    "first validation step": Phase({"do": "first_step", "training": False}, ("first validation batch",), True),
    "loading train_data": Phase({"do": "loop", "training": True, "loading": True}, ("first batch",)),
    "loading val_data": Phase({"do": "loop", "training": False, "loading": True}, ("first validation batch",)),
    "training": Phase({"do": "loop", "training": True, "loading": False}, ("first step",)),
    "validation": Phase({"do": "loop", "training": False, "loading": False}, ("first validation step",)),
    "loading data": Phase({"do": "loop", "training": True, "loading": True}, ("first batch",)),
    "inference": Phase({"do": "loop", "training": True, "loading": False}, ("first step",)),
    "comparison": Phase({"do": "compare", "later": False}, ("first batch", "first validation batch"), True),
    "comparison of later batches": Phase({"do": "compare", "later": True}, ("first batch",), True),
    "comparison of a whole step": Phase({"do": "compare_whole"}, ("first batch",), True),
    "reproduction": Phase({"do": "reproduce"}, ("comparison",), True),
    "fallbacks": Phase({"do": "fallbacks"}, ("first step", "first validation step"), True),
    "timing": Phase({"do": "time"}, ("first step",)),
    # A script takes its own course, and has only these two.
    "start": Phase({"do": "start"}, is_cold=True),
    "steps": Phase({"do": "go on"}, ("start",)),
}


@dataclass
class PhaseFailed(Exception):
    """A phase did not finish. The worker died, or sent an `error`."""

    phase: str
    whereabouts: Whereabouts
    # Seconds since the start, and bytes.
    memory: list[tuple[float, int]]
    death: Died | None = None
    error: Message = field(default_factory=dict)

    @property
    def reason(self) -> str:
        return str(self.death or self.error["summary"])

    def is_like(self, other: PhaseFailed) -> bool:
        """A crash or a hang on the device is not explained by an error that the CPU raises, unless memory ran out."""
        is_same_kind = bool(self.death) == bool(other.death) or "memory" in (
            one.error.get("cause") for one in (self, other)
        )
        return self.phase == other.phase and is_same_kind


@dataclass
class RunPhase(Request[Message]):
    order: Message


def error_message(error: BaseException) -> Message:
    """In a worker: what `PhaseFailed` is to say of the error that is being handled."""
    cause = "memory" if is_out_of_memory(error) else "refusal" if is_refusal(error) else ""
    details = {"summary": one_line(error), "traceback": clipped(traceback.format_exc(), MOST_MESSAGE)}
    return details | {"cause": "input" if isinstance(error, TorchvetError) else cause}


@dataclass
class Subject:
    """What is examined, and how."""

    # A job's name, or the words of a script's command line.
    name: str | list[str]
    steps: int
    precision: str = "float32"
    mode: str = "training"


class JobProcess:
    def __init__(self, spec: Spec, limits: Limits, subject: Subject, say: Callable[[str], object]) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="torchvet-", ignore_cleanup_errors=True)
        self._blackbox = Path(self._scratch.name, "blackbox")
        main = f"torchvet.doctor.inside.{'worker_main' if isinstance(subject.name, str) else 'script_main'}:serve"
        self.worker = Worker(spec, limits, main, **asdict(subject), blackbox=str(self._blackbox))
        self.subject, self.timeline, self._say = subject, Timeline(), say
        self.cuts_epochs = True
        # Of the first time that each phase ran.
        self.spans: dict[str, tuple[float, float]] = {}
        # The best so far, for each wrong operator.
        self.scripts: dict[str, str] = {}
        # The latest of all else that the worker has sent before a reply. It outlasts a crash.
        self.news: Message = {}
        self._answers: dict[str, Message] = {}

    def answer(self, phase: str) -> Message:
        """Run the phase and those that it needs, unless this worker has done so. Empty if the job has no such phase."""
        if self.worker.child is None:
            self._answers = {}
        if phase not in self._answers:
            for needed in PHASES[phase].needs:
                self.answer(needed)
            self._answers[phase] = self.run(phase) if self._has(phase) else {}
        return self._answers[phase]

    def run(self, phase: str) -> Message:
        """Raises `PhaseFailed` or `WorkerLost`. The next phase gets a new worker, as the device may be in any state."""
        began = time.monotonic()
        order, _, is_cold = PHASES[phase]
        if phase not in self.spans:
            self._say(phase)
        if self.worker.child is None:
            create_blackbox(self._blackbox)
            self.timeline.restart()
        more: dict[str, Message] = {"loop": {"steps": self.subject.steps}, "start": {"cuts_epochs": self.cuts_epochs}}
        request = RunPhase(order | more.get(order["do"], {}))
        try:
            with self.timeline.following(self.worker.running()):
                reply = self.worker.ask(request, cold=is_cold, news=self._note)
        except Died as death:
            raise self._failure(phase, death=death) from death
        if "error" in reply:
            raise self._failure(phase, error=reply["error"])
        self.spans.setdefault(phase, (began, time.monotonic()))
        return dict(reply["done"])

    def fails_again(self, phase: str) -> bool | None:
        """Whether the phase fails in a new worker too. None if there is no new worker."""
        try:
            self.worker.confirm(lambda: self.answer(phase))
        except (PhaseFailed, WorkerLost) as error:
            return isinstance(error, PhaseFailed) or None
        return False

    def close(self) -> None:
        self.worker.kill()
        self._scratch.cleanup()

    def _note(self, news: Message) -> None:
        self.scripts |= news.pop("scripts", {})
        self.news |= news

    def _has(self, phase: str) -> bool:
        order = PHASES[phase].order
        kinds = "loaded" if order.get("loading") else "phases"
        return "training" not in order or order["training"] in self._answers["import"][kinds]

    def _failure(self, phase: str, death: Died | None = None, error: Message | None = None) -> PhaseFailed:
        self.worker.kill()
        return PhaseFailed(phase, read_blackbox(self._blackbox), self.timeline.memory, death, error or {})
