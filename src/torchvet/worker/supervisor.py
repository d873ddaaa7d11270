"""The parent's handle on a supervised child."""

from __future__ import annotations

import json
import os
import queue
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal, NoReturn

import psutil

from torchvet.errors import TorchvetError
from torchvet.results.units import format_size
from torchvet.worker import process_tree, stacks
from torchvet.worker.limits import Limits
from torchvet.worker.link import BREADCRUMB, FRAME, MARK, Message, tick
from torchvet.worker.process_tree import ProcessTree

_BOOT = Path(__file__).with_name("boot.py")
_POLL = 0.02
_MEMBERS_POLL = 0.2  # listing descendants reads every process of the machine
_MOST_TEXT = 32_000
# Bytes in one message, and messages that the parent has not read yet. A child that sends more has to wait.
_MOST_MESSAGE, _MOST_WAITING = 2**30, 10_000
_OVER_THE_CAP = "memory reached"
_WINDOWS_STATUSES = {
    0xC0000005: "access violation",
    0xC00000FD: "stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "abort",
}
_MOST_BYTES = 32_000
_PATIENCE = 1.0


class Died(Exception):
    """The child crashed or was stopped. Its whole process tree is gone."""

    def __init__(
        self, outcome: Literal["crash", "timeout"], cause: str, stacks: str, output: str, breadcrumb: Any
    ) -> None:
        super().__init__(cause)
        self.outcome = outcome
        self.cause = cause
        self.stacks = stacks
        self.output = output
        self.breadcrumb = breadcrumb

    @property
    def over_memory_cap(self) -> bool:
        return self.cause.startswith(_OVER_THE_CAP)


class Child:
    """Runs `target(link, request)` in a new interpreter, where `target` is "module:function".

    The start-up allowance holds until the first `send`.
    """

    def __init__(self, target: str, request: Message, limits: Limits, env: Mapping[str, str]) -> None:
        self.memory = 0
        self._last_breadcrumb = b""
        self.limits = limits
        self._allowance = limits.startup_timeout
        try:
            self._scratch = Path(tempfile.mkdtemp(prefix="torchvet-"))
            self._stacks = self._scratch / "stacks"
            self._stacks.touch()
            self._breadcrumbs = (self._scratch / BREADCRUMB).open("w+b", buffering=0)
        except OSError as error:
            raise TorchvetError(f"cannot make a worker's temporary files: {error.strerror}") from error
        own_env = {stacks.FILE_VARIABLE: str(self._stacks), "PYTHONIOENCODING": "utf-8:backslashreplace"}
        self._tree = ProcessTree([sys.executable, "-u", str(_BOOT)], {**os.environ, **env, **own_env}, self._scratch)
        assert self._tree.leader.stderr
        self._output, self._received = Output(self._tree.leader.stderr), 0
        self._members: list[psutil.Process] = []
        self._next_poll = self._next_listing = 0.0
        self._inbox: queue.Queue[Message | None] = queue.Queue(_MOST_WAITING)
        threading.Thread(target=_relay, args=(self._tree.leader.stdout, self._inbox), daemon=True).start()
        self._write({"target": target, "request": request, "path": sys.path})

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def cpu_seconds(self) -> float:
        """Of the child and its descendants."""
        return process_tree.cpu_seconds(self._members)

    @property
    def breadcrumb(self) -> Any:
        """The last one that the child left since the last `send`."""
        if not self._breadcrumbs.closed:
            self._read_breadcrumb()
        with suppress(ValueError):  # there is none, or the end came as it was written
            return json.loads(self._last_breadcrumb)
        return None

    def send(self, message: Message, *, cold: bool = False) -> None:
        """Ask for work. With `cold`, it has the start-up allowance."""
        self._allowance = self.limits.startup_timeout if cold else self.limits.timeout
        if not self._breadcrumbs.closed:  # a dead child is reported by `receive`
            with suppress(OSError):
                self._breadcrumbs.seek(0)
                self._breadcrumbs.write(b"\n")
        self._write({"message": message})

    def receive(self) -> Message:
        """The child's next message. Raises `Died` if it ends, stalls or outgrows the memory cap first."""
        message = self._watch()
        if message is None:
            self._stop("crash", f"the process {_describe(self._tree.status())}", alive=False)
        self._received += 1
        return message

    def await_exit(self) -> None:
        """Let the child end by itself, under the usual limits. Raises `Died` unless its status is 0."""
        self._allowance = self.limits.timeout
        self._hang_up()
        while self._watch() is not None:
            pass
        if status := self._tree.status():
            self._stop("crash", f"the process {_describe(status)}", alive=False)

    def take_output(self) -> str:
        """The end of what the child has printed since the last call."""
        return self._output.take(self._received)

    def close(self, patience: float = 5.0) -> None:
        """Give the child a moment to end by itself, as backends save their kernel caches at exit."""
        try:
            self._hang_up()
            self._tree.wait(patience)
        finally:
            self.kill()

    def kill(self) -> None:
        if not self._breadcrumbs.closed:
            self._tree.kill()
            self._hang_up()
            with self._breadcrumbs:
                self._read_breadcrumb()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _read_breadcrumb(self) -> None:
        self._breadcrumbs.seek(0)
        self._last_breadcrumb = (self._breadcrumbs.read(_MOST_MESSAGE) or b"").partition(b"\n")[0]

    def _hang_up(self) -> None:
        assert self._tree.leader.stdin
        with suppress(OSError):
            self._tree.leader.stdin.close()

    def _write(self, envelope: Message) -> None:
        assert self._tree.leader.stdin
        with suppress(OSError):  # a dead child is reported by `receive`
            self._tree.leader.stdin.write(json.dumps({**envelope, "allowance": self._allowance}).encode() + b"\n")
            self._tree.leader.stdin.flush()

    def _watch(self) -> Message | None:
        """Wait for a message, or for the child's end (None), and enforce the limits meanwhile."""
        ceiling = max(self.limits.ceiling, 2 * self._allowance)
        silent = total = 0.0
        last = time.monotonic()
        ended = False
        while True:
            try:
                # After the end, what the child said last may still be on its way.
                message = self._inbox.get(timeout=0.1 if ended else _POLL)
                heard = True
            except queue.Empty:
                message, heard = None, False
            now = time.monotonic()
            if now >= self._next_poll and not ended:
                self._enforce_memory_cap(now)
            if message is not None or (ended and not heard):
                return message
            # Time for which the parent did not run, as on a suspended laptop, is not the child's.
            step, last = min(now - last, 1.0), now
            silent, total = 0.0 if heard else silent + step, total + step
            ended = self._tree.status() is not None
            if not ended and silent > self._allowance:
                self._stop("timeout", f"no progress for {self._allowance:g} s", alive=True)
            if not ended and total > ceiling:
                self._stop("timeout", f"still making progress, but over the ceiling of {ceiling:g} s", alive=True)
            tick()  # a supervised process that supervises another is not frozen

    def _enforce_memory_cap(self, now: float) -> None:
        self._next_poll = now + _POLL
        if now >= self._next_listing or not self._members:
            self._members = self._tree.members()
            self._next_listing = now + _MEMBERS_POLL
        cap = self.limits.max_memory
        self.memory = process_tree.resident(self._members)
        if self.memory > cap:
            self.memory = process_tree.footprint(self._members)
            self._next_poll = time.monotonic() + _POLL
            if self.memory > cap:
                cause = f"{_OVER_THE_CAP} {format_size(self.memory)}, over the cap of {format_size(cap)}"
                self._stop("crash", cause, alive=True)

    def _stop(self, outcome: Literal["crash", "timeout"], cause: str, *, alive: bool) -> NoReturn:
        try:
            output = self._output.take(self._received + (not alive))  # no mark will come, so this awaits the end
            if alive:
                stacks.request(self._stacks, [process.pid for process in self._tree.members()])
            with self._stacks.open(errors="replace") as file:
                written = file.read(2 * _MOST_TEXT).strip()
        finally:
            self.kill()
        raise Died(outcome, cause, written, output, self.breadcrumb)


def _relay(pipe: IO[bytes], inbox: queue.Queue[Message | None]) -> None:
    # A thread, since Windows cannot wait on a pipe with a timeout.
    with pipe:
        while line := pipe.readline(_MOST_MESSAGE):
            _, framed, payload = line.partition(FRAME)
            if framed and line.endswith(b"\n"):
                with suppress(ValueError):
                    inbox.put(json.loads(payload))


def _describe(status: int | None) -> str:
    if status is not None and status < 0:
        with suppress(ValueError):
            return f"was ended by {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    if status is not None and status > 0xFFFF:
        return f"was ended by exception {status:#x} ({_WINDOWS_STATUSES.get(status, 'native error')})"
    return f"exited with status {status}"


class Output:
    """What a process prints. A driver may print without end, so only the last part is kept, and in memory."""

    def __init__(self, pipe: IO[bytes]) -> None:
        self._kept, self._marks, self._has_ended = b"", 0, False
        self._changed = threading.Condition()
        threading.Thread(target=self._drain, args=(pipe,), daemon=True).start()

    def take(self, marks: int) -> str:
        """The end of what has come since the last call. It waits a moment for so many marks, or for the pipe's end."""
        with self._changed:
            self._changed.wait_for(lambda: self._has_ended or self._marks >= marks, _PATIENCE)
            kept, self._kept = self._kept, b""
        return kept.decode(errors="replace")

    def _drain(self, pipe: IO[bytes]) -> None:
        with pipe:
            while not self._has_ended:
                chunk = os.read(pipe.fileno(), 2**16)
                with self._changed:
                    self._kept = (self._kept + chunk.replace(MARK, b""))[-_MOST_BYTES:]
                    self._marks, self._has_ended = self._marks + chunk.count(MARK), not chunk
                    self._changed.notify_all()
