"""In the parent: the one restartable worker. It is a supervised child in which one backend is loaded."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar, get_args

from torchvet.backend import features
from torchvet.backend.registry import Spec
from torchvet.errors import BackendBroken, BackendUnavailable, BackendWrong, TorchvetError, clipped
from torchvet.results.machine import device_id
from torchvet.results.paths import anonymous
from torchvet.results.records import BackendRecord
from torchvet.results.text import MOST_MESSAGE, map_text, printable
from torchvet.worker.limits import Limits
from torchvet.worker.link import Message, Reply, Request
from torchvet.worker.supervisor import Child, Died

DEFAULT_ENVIRONMENT = {
    # One vendor's broken plugin must not break `import torch` for every other backend.
    "TORCH_DEVICE_BACKEND_AUTOLOAD": "0",
    # The profiler's notices would crowd the backend's own words out of a failure's last output.
    "KINETO_LOG_LEVEL": "6",
}
# Whatever the user has set: assertions must run, and their pytest settings must not reach the checks.
_FIXED_ENVIRONMENT = {
    "PYTHONOPTIMIZE": "",
    "PYTEST_ADDOPTS": "",
    "PYTEST_PLUGINS": "",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}
_UNAVAILABLE = {kind.problem: kind for kind in (BackendUnavailable, BackendBroken, BackendWrong)}
# Work that is judged against the CPU is held several times over: on both sides, and in float64.
_COPIES = 16
_Result = TypeVar("_Result")
_HARNESS_FRAME = re.compile(
    r'  File ".*([\\/](_pytest|pluggy)[\\/]|torchvet[\\/](plugin|worker)[\\/]|<frozen importlib)'
)


class WorkerLost(Exception):
    """No new worker can be had on the same device. All that was found before still holds."""


class _FatalProbe(Exception):
    """Trying a feature ended the child. Later ones leave that feature out, so the work can be tried again."""

    def __init__(self, name: str, death: Died | None) -> None:
        self.name, self.death = name, death


class Worker:
    """`job` is "module:function": a function of the link, the backend and `request`, which runs in the child."""

    def __init__(self, spec: Spec, limits: Limits, job: str | None = None, **request: Any) -> None:
        self.spec, self.limits = spec, limits
        # What the first start showed. Until the adapter has been read, a file goes by its stem.
        self.record = BackendRecord(backend=spec.label(Path(spec.source).stem), available=False)
        self.child: Child | None = None
        # Why no further child can be had, and whether that is a wrong answer of the device.
        self.lost, self.was_wrong = "", False
        # Of the latest start: its seconds, and the bytes that the child then held.
        self.start_seconds, self.memory_at_start = 0.0, 0
        self._request = {**request, "job": job, "allowed": asdict(limits)}
        self._adapter_environment: dict[str, str] | None = None
        self._suspects: list[str] = []
        self._fatal_probes: list[str] = []

    def probe(self, *, real_only: bool = False) -> Worker:
        """Fill in the record, without running the job. Only a bad adapter or index raises."""
        with suppress(BackendUnavailable):
            self._launch({"job": None, "real_only": real_only}).kill()
        return self

    def start(self) -> Child:
        """A new child that runs the job. Raises `BackendUnavailable`, or `TorchvetError` for a bad adapter or index."""
        self.kill()
        self.child = self._launch(self._request)
        return self.child

    def ask(self, request: Request[Reply], *, cold: bool = False, news: Callable[[Message], object] = bool) -> Reply:
        """Have a job that calls `Link.serve` answer, in a new child if the last has gone.

        With `cold` it has the start-up allowance. `news` is given what the job sends before its reply.
        Raises `Died` or `WorkerLost`; and at the first start, what `start` does.
        """
        child = self.running()
        try:
            child.send({"request": type(request).__name__, "fields": vars(request)}, cold=cold)
            while "reply" not in (answer := self._receive(child)):
                news(answer)
        except _FatalProbe as probe:
            self.kill()
            # The work before it may have damaged the process, so the feature is to blame only if it kills two.
            (self._fatal_probes if probe.name in self._suspects else self._suspects).append(probe.name)
            again = self.ask(request, cold=cold, news=news)
            if probe.death and probe.name not in self._fatal_probes:
                raise probe.death from None
            return again
        except Died:
            self.kill()
            raise
        reply: Reply = get_args(type(request).__orig_bases__[0])[0](**answer["reply"])  # type: ignore[attr-defined]
        return reply

    def running(self) -> Child:
        """The child, once it is ready for requests."""
        if self.child is None and not self.record.available:
            self._start_serving()
        for pause in (0, 1):  # a driver may still be recovering from the last crash
            if self.child is None and not self.lost:
                time.sleep(pause)
                try:
                    self._start_serving()
                except (TorchvetError, Died) as error:
                    self.was_wrong = isinstance(error, BackendWrong)
                    self.lost = f"no new worker could be started: {error}" if pause or self.was_wrong else ""
        if self.child is None:
            raise WorkerLost(self.lost)
        return self.child

    def confirm(self, attempt: Callable[[], _Result]) -> _Result:
        """Make the attempt in a new child. A defect counts as reproduced only if it shows there too."""
        self.kill()
        return attempt()

    def is_defect(self, death: Died, needs: int | None) -> bool:
        """Whether a death is the backend's fault, for work that needs so many bytes, or an unknown number.

        Passing the memory cap is a defect only for work that is small beside the cap.
        """
        room = self.limits.max_memory - self.memory_at_start
        return not death.over_memory_cap or (needs is not None and needs * _COPIES <= max(0, room))

    def close(self) -> None:
        child, self.child = self.child, None
        if child:
            child.close()

    def kill(self) -> None:
        child, self.child = self.child, None
        if child:
            child.kill()

    def _start_serving(self) -> None:
        began = time.monotonic()
        try:
            child = self.start()
            child.receive()
        except BaseException:
            self.kill()
            raise
        self.start_seconds, self.memory_at_start = time.monotonic() - began, child.memory

    def _launch(self, request: Message) -> Child:
        facts: dict[str, Any] = {"backend": self.record.backend}
        try:
            child = self._load(request, facts)
        except BackendUnavailable as error:
            self.record = self.record if self.record.available else backend_record(facts, error)
            raise
        record = backend_record(facts)
        if (
            self.record.available and record.device != self.record.device
        ):  # when a GPU drops out, another takes its index
            child.kill()
            self.lost = f"{self.record.device_name} is gone, and {record.device_name} has taken its place"
            raise WorkerLost(self.lost)
        self.record = self.record if self.record.available else record
        return child

    def _load(self, request: Message, facts: dict[str, Any]) -> Child:
        request = {**request, "spec": asdict(self.spec), "environment_is_set": self._adapter_environment is not None}
        env = {**DEFAULT_ENVIRONMENT, **(self._adapter_environment or {}), **os.environ, **_FIXED_ENVIRONMENT}
        if self._fatal_probes or self.spec.source == "cpu":  # what was fatal beside a backend is not so without it
            env[features.FATAL_VARIABLE] = json.dumps(self._fatal_probes)
        child = Child("torchvet.worker.worker_main:serve", request, self.limits, env)
        try:
            while "facts" in (answer := self._receive(child)):
                facts |= answer["facts"]
        except _FatalProbe as probe:  # one broken feature must not make the whole backend unavailable
            self._fatal_probes.append(probe.name)
            return self._load(request, facts)
        except Died as death:
            raise BackendBroken(f"{death.outcome} while loading: {explain(death)}") from death
        except BaseException:
            child.kill()
            raise
        if "ready" in answer:
            return child
        child.kill()
        if "environment" in answer:
            self._adapter_environment = answer["environment"]
            return self._load(request, facts)
        if "bad_input" in answer:
            raise TorchvetError(printable(answer["bad_input"]))
        raise _UNAVAILABLE[answer["problem"]](answer["unavailable"])

    def _receive(self, child: Child) -> Message:
        probe = None
        try:
            while "trying" in (answer := child.receive()):
                probe = answer["trying"]
            if not (probe and "unavailable" in answer):
                return answer
            child.kill()
        except Died as death:
            if not probe:
                raise
            raise _FatalProbe(probe, death) from death
        raise _FatalProbe(probe, None)


def backend_record(facts: dict[str, Any], error: BackendUnavailable | None = None) -> BackendRecord:
    fields = map_text(
        {**facts, "reason": anonymous(str(error or ""))}, lambda text: printable(clipped(text, MOST_MESSAGE))
    )
    record = BackendRecord(**fields, available=error is None, problem=error.problem if error else None)
    record.device = device_id(record)
    return record


def explain(death: Died) -> str:
    """The cause, the Python stacks without the harness's own frames, and the last output."""
    lines = [
        line
        for line in death.stacks.splitlines()
        if not (_HARNESS_FRAME.match(line) or line.startswith("Extension modules:"))
    ]
    stacks = "\n".join(lines).strip() or "(no Python stack: native code ended the process directly)"
    return with_output(f"{death.cause}\n\n{stacks}", death.output)


def with_output(message: str, output: str) -> str:
    last_lines = "\n".join(clipped(line) for line in output.strip().splitlines()[-20:])
    return f"{message}\n\nLast output:\n{last_lines}" if last_lines else message
