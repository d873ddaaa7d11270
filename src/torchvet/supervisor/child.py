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

from torchvet.supervisor import memory, stacks
from torchvet.supervisor.limits import Limits, format_size
from torchvet.supervisor.link import BREADCRUMB, FRAME, Message, tick
from torchvet.supervisor.tree import ProcessTree

_BOOT = Path(__file__).with_name("boot.py")
_POLL = 0.02
_MEMBERS_POLL = 0.2  # listing descendants reads every process of the machine
_MOST_TEXT = 32_000
_OVER_THE_CAP = "memory reached"
_WINDOWS_STATUSES = {
    0xC0000005: "access violation",
    0xC00000FD: "stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "abort",
}


class Died(Exception):
    """The child crashed or was stopped. Its whole process tree is gone."""

    def __init__(self, outcome: Literal["crash", "timeout"], cause: str, stacks: str, output: str) -> None:
        super().__init__(cause)
        self.outcome = outcome
        self.cause = cause
        self.stacks = stacks
        self.output = output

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
        self._limits = limits
        self._allowance = limits.startup_timeout
        self._scratch = Path(tempfile.mkdtemp(prefix="torchvet-"))
        self._stacks = self._scratch / "stacks"
        self._stacks.touch()
        self._breadcrumbs = (self._scratch / BREADCRUMB).open("w+b", buffering=0)
        own_env = {stacks.FILE_VARIABLE: str(self._stacks), "PYTHONIOENCODING": "utf-8:backslashreplace"}
        with (self._scratch / "output").open("ab") as log:
            command = [sys.executable, "-u", str(_BOOT)]
            self._tree = ProcessTree(command, {**os.environ, **env, **own_env}, log, self._scratch)
        self._output = (self._scratch / "output").open("rb", buffering=0)
        self._members: list[psutil.Process] = []
        self._next_poll = self._next_listing = 0.0
        self._inbox: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        threading.Thread(target=_relay, args=(self._tree.leader.stdout, self._inbox), daemon=True).start()
        self._write({"target": target, "request": request, "path": sys.path})

    def __enter__(self) -> Child:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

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
        self._allowance = self._limits.startup_timeout if cold else self._limits.timeout
        if not self._breadcrumbs.closed:  # a dead child is reported by `receive`
            self._breadcrumbs.seek(0)
            self._breadcrumbs.write(b"\n")
        self._write({"message": message})

    def receive(self) -> Message:
        """The child's next message. Raises `Died` if it ends, stalls or outgrows the memory cap first."""
        message = self._watch()
        if message is None:
            self._stop("crash", f"the process {_describe(self._tree.status())}", alive=False)
        return message

    def await_exit(self) -> None:
        """Let the child end by itself, under the usual limits. Raises `Died` unless its status is 0."""
        self._allowance = self._limits.timeout
        self._hang_up()
        while self._watch() is not None:
            pass
        if status := self._tree.status():
            self._stop("crash", f"the process {_describe(status)}", alive=False)

    def take_output(self) -> str:
        """The end of what the child has printed since the last call."""
        return _tail(self._output)

    def close(self, patience: float = 5.0) -> None:
        """Give the child a moment to end by itself, as backends save their kernel caches at exit."""
        try:
            self._hang_up()
            self._tree.wait(patience)
        finally:
            self.kill()

    def kill(self) -> None:
        if not self._output.closed:
            self._output.close()
            self._tree.kill()
            self._hang_up()
            with self._breadcrumbs:
                self._read_breadcrumb()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _read_breadcrumb(self) -> None:
        self._breadcrumbs.seek(0)
        self._last_breadcrumb = self._breadcrumbs.read().partition(b"\n")[0]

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
        ceiling = max(self._limits.ceiling, 2 * self._allowance)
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
        cap = self._limits.max_memory
        self.memory = memory.resident(self._members)
        if self.memory > cap:
            self.memory = memory.footprint(self._members)
            self._next_poll = time.monotonic() + _POLL
            if self.memory > cap:
                cause = f"{_OVER_THE_CAP} {format_size(self.memory)}, over the cap of {format_size(cap)}"
                self._stop("crash", cause, alive=True)

    def _stop(self, outcome: Literal["crash", "timeout"], cause: str, *, alive: bool) -> NoReturn:
        try:
            output = self.take_output()
            if alive:
                stacks.request(self._stacks, [process.pid for process in self._tree.members()])
            written = self._stacks.read_text(errors="replace").strip()
        finally:
            self.kill()
        raise Died(outcome, cause, written, output)


def _relay(pipe: IO[bytes], inbox: queue.SimpleQueue[Message | None]) -> None:
    # A thread, since Windows cannot wait on a pipe with a timeout.
    with pipe:
        for line in pipe:
            _, framed, payload = line.partition(FRAME)
            if framed and line.endswith(b"\n"):
                inbox.put(json.loads(payload))


def _tail(file: IO[bytes]) -> str:
    start, end = file.tell(), file.seek(0, os.SEEK_END)
    start = file.seek(max(start, end - _MOST_TEXT))
    return file.read(end - start).decode(errors="replace")


def _describe(status: int | None) -> str:
    if status is not None and status < 0:
        with suppress(ValueError):
            return f"was ended by {signal.Signals(-status).name} ({signal.strsignal(-status)})"
    if status is not None and status > 0xFFFF:
        return f"was ended by exception {status:#x} ({_WINDOWS_STATUSES.get(status, 'native error')})"
    return f"exited with status {status}"
