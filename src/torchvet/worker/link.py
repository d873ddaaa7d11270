"""The child's end of the line to its parent: JSON messages, and ticks of progress."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from torchvet.worker import stacks

Message = dict[str, Any]
Reply = TypeVar("Reply")

# Starts each line of ours, since start-up code may print before stdout is redirected.
FRAME = b"\x1etorchvet "
# A file in the scratch folder, whose first line counts. A message for each would wake the parent too often.
BREADCRUMB = "breadcrumb"
# Goes to the child's output before each message, so that the parent knows when it has all that was printed.
MARK = b"\x1e"
_TICK_SPACING = 0.02
_active: Link | None = None


class Request(Generic[Reply]):
    """The base of the dataclasses that a parent sends. Their fields, and those of their replies, fit JSON."""


class Link:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], allowance: float) -> None:
        global _active
        _active = self
        self._incoming = incoming
        self._outgoing = outgoing
        self._allowance = allowance
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._output = os.dup(2)
        self._last_sent = 0.0
        # A folder for temporary files, which is removed however the child ends.
        self.scratch = Path(os.environ[stacks.FILE_VARIABLE]).parent
        self._breadcrumb = (self.scratch / BREADCRUMB).open("r+b", buffering=0)

    def serve(self, handlers: Mapping[type[Request[Any]], Callable[[Any], Any]]) -> None:
        """Answer requests until the parent has no more. What a handler sends meanwhile is news of its progress."""
        kinds = {kind.__name__: kind for kind in handlers}
        self.send({"serving": True})
        while (order := self.receive()) is not None:
            kind = kinds[order["request"]]
            reply = handlers[kind](kind(**order["fields"]))
            self.send({"reply": reply if isinstance(reply, dict) else vars(reply)})

    def receive(self) -> Message | None:
        """The parent's next request, or None when it has no more."""
        stacks.expect_progress(None)
        line = self._incoming.readline()
        if not line:
            return None
        envelope = json.loads(line)
        self._allowance = envelope["allowance"]
        stacks.expect_progress(self._allowance)
        message: Message = envelope["message"]
        return message

    def send(self, message: Message | None) -> None:
        """Send a message. None is a tick."""
        if os.getpid() != self._pid:  # a forked copy must not speak for the child
            return
        with self._lock:
            if message is not None:
                os.write(self._output, MARK)
            self._outgoing.write(FRAME + json.dumps(message).encode() + b"\n")
            self._outgoing.flush()
            self._last_sent = time.monotonic()
            stacks.expect_progress(self._allowance)

    def tick(self) -> None:
        if time.monotonic() - self._last_sent >= _TICK_SPACING:
            self.send(None)

    def leave_breadcrumb(self, value: Any) -> None:
        if os.getpid() == self._pid:
            with suppress(OSError):  # a full disk is not the check's failure
                self._breadcrumb.seek(0)
                self._breadcrumb.write(json.dumps(value).encode() + b"\n")
            self.tick()


def tick() -> None:
    """Report progress. Call it after work has completed, never while waiting for it."""
    if _active is not None:
        _active.tick()


def leave_breadcrumb(value: Any) -> None:
    """Say what is about to be tried, in case the process does not survive it. It counts as progress."""
    if _active is not None:
        _active.leave_breadcrumb(value)
