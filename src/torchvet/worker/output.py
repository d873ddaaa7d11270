"""Reading what a process prints. A driver may print without end, so only the last part is kept, and in memory."""

from __future__ import annotations

import os
import threading
from typing import IO

from torchvet.worker.link import MARK

_MOST_BYTES = 32_000
_PATIENCE = 1.0


class Output:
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
