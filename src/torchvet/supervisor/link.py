"""The child's end of the line to its parent: JSON messages, and ticks of progress."""

from __future__ import annotations

import json
import os
import threading
import time
from pathlib import Path
from typing import IO, Any

from torchvet.supervisor import stacks

Message = dict[str, Any]

# Starts each line of ours, since start-up code may print before stdout is redirected.
FRAME = b"\x1etorchvet "
# A file in the scratch folder, whose first line counts. A message for each would wake the parent too often.
BREADCRUMB = "breadcrumb"
_TICK_SPACING = 0.02
_active: Link | None = None


class Link:
    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], allowance: float) -> None:
        global _active
        _active = self
        self._incoming = incoming
        self._outgoing = outgoing
        self._allowance = allowance
        self._lock = threading.Lock()
        self._pid = os.getpid()
        self._last_sent = 0.0
        # A folder for temporary files, which is removed however the child ends.
        self.scratch = Path(os.environ[stacks.FILE_VARIABLE]).parent
        self._breadcrumb = (self.scratch / BREADCRUMB).open("r+b", buffering=0)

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
            self._outgoing.write(FRAME + json.dumps(message).encode() + b"\n")
            self._outgoing.flush()
            self._last_sent = time.monotonic()
            stacks.expect_progress(self._allowance)

    def tick(self) -> None:
        if time.monotonic() - self._last_sent >= _TICK_SPACING:
            self.send(None)

    def leave_breadcrumb(self, value: Any) -> None:
        if os.getpid() == self._pid:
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
