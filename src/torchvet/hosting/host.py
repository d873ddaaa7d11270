"""In the parent: start children in which one backend is loaded."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torchvet.contract import trials
from torchvet.contract.registry import Spec
from torchvet.errors import BackendUnavailable, TorchvetError, clipped
from torchvet.results.identity import device_id
from torchvet.results.records import BackendRecord
from torchvet.results.text import anonymous, printable
from torchvet.supervisor.child import Child, Died
from torchvet.supervisor.limits import Limits
from torchvet.supervisor.link import Message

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
WHILE_LOADING = "while loading"
_HARNESS_FRAME = re.compile(
    r'  File ".*([\\/](_pytest|pluggy)[\\/]|torchvet[\\/](hosting|plugin|supervisor)[\\/]|<frozen importlib)'
)


class FatalTrial(Exception):
    """The child is gone. Later ones leave that trial out, so the work can be tried again."""


class Host:
    def __init__(self, spec: Spec, limits: Limits) -> None:
        self.spec = spec
        self.limits = limits
        # What the last start showed. Until the adapter has been read, a file goes by its stem.
        self.record = BackendRecord(backend=spec.label(Path(spec.source).stem), available=False)
        self._adapter_environment: dict[str, str] | None = None
        self._fatal_trials: list[str] = []

    def start(self, job: str | None = None, **request: Any) -> Child:
        """A child with the backend loaded, that goes on to run `job` (see `guest.serve`).

        Raises `BackendUnavailable`, or `TorchvetError` for a bad adapter or index.
        """
        facts: dict[str, Any] = {"backend": self.record.backend}
        try:
            child = self._launch({**request, "job": job}, facts)
        except BackendUnavailable as error:
            self.record = backend_record(facts, unavailable=str(error))
            raise
        self.record = backend_record(facts)
        return child

    def receive(self, child: Child) -> Message:
        """The child's next message. Raises `FatalTrial` in place of `Died` if a trial was the end of it."""
        trial = None
        try:
            while "trying" in (answer := child.receive()):
                trial = answer["trying"]
            if not (trial and "unavailable" in answer):
                return answer
            child.kill()
        except Died:
            if not trial:
                raise
        self._fatal_trials.append(trial)
        raise FatalTrial(trial)

    def _launch(self, request: Message, facts: dict[str, Any]) -> Child:
        request |= {"spec": asdict(self.spec), "environment_is_set": self._adapter_environment is not None}
        env = {**DEFAULT_ENVIRONMENT, **(self._adapter_environment or {}), **os.environ, **_FIXED_ENVIRONMENT}
        if self._fatal_trials:
            env[trials.FATAL_VARIABLE] = json.dumps(self._fatal_trials)
        elif self.spec.source == "cpu":  # what was fatal beside a backend is not so without it
            env[trials.FATAL_VARIABLE] = "[]"
        child = Child("torchvet.hosting.guest:serve", request, self.limits, env)
        try:
            while "facts" in (answer := self.receive(child)):
                facts |= answer["facts"]
        except FatalTrial:  # one broken feature must not make the whole backend unavailable
            return self._launch(request, facts)
        except Died as death:
            raise BackendUnavailable(f"{death.outcome} {WHILE_LOADING}: {explain(death)}") from death
        except BaseException:
            child.kill()
            raise
        if "ready" in answer:
            return child
        child.kill()
        if "environment" in answer:
            self._adapter_environment = answer["environment"]
            return self._launch(request, facts)
        if "bad_input" in answer:
            raise TorchvetError(printable(answer["bad_input"]))
        raise BackendUnavailable(answer["unavailable"])


def backend_record(facts: dict[str, Any], unavailable: str | None = None) -> BackendRecord:
    reason = anonymous(unavailable or "")
    record = BackendRecord(**_printable({**facts, "reason": reason}), available=unavailable is None)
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


def _printable(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_printable(item) for item in value]
    return printable(value) if isinstance(value, str) else value
