"""Getting Python stacks out of processes that may be frozen in native code with the GIL held.

On POSIX the parent sends a signal, whose handler needs no GIL. Windows has no such signal, so there a thread
looks out for a request file, and faulthandler's native timer steps in if the GIL is never released.
"""

from __future__ import annotations

import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

FILE_VARIABLE = "TORCHVET_STACKS"
_MOST_PROCESSES = 8
_descriptor: int | None = None


def arm() -> None:
    """In a supervised process: write the stacks when asked to, and on a crash."""
    global _descriptor
    path = Path(os.environ[FILE_VARIABLE])
    _descriptor = descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    faulthandler.enable(descriptor)
    if sys.platform == "win32":
        threading.Thread(target=_await_request, args=(path, descriptor), daemon=True).start()
    else:
        faulthandler.register(signal.SIGUSR1, descriptor)


def report_abrupt_exit() -> None:
    """In the child itself: `os._exit` raises no signal, so it is wrapped to leave a stack."""
    real_exit, pid = os._exit, os.getpid()

    def exit_with_stack(status: int) -> NoReturn:
        if os.getpid() == pid and _descriptor is not None:  # forked helpers end this way as a rule
            faulthandler.dump_traceback(_descriptor)
        real_exit(status)

    os._exit = exit_with_stack


def expect_progress(seconds: float | None) -> None:
    """Where no signal can ask for them, write the stacks unless this is called again in time."""
    if sys.platform == "win32" and _descriptor is not None:
        if seconds is None:
            faulthandler.cancel_dump_traceback_later()
        else:
            faulthandler.dump_traceback_later(seconds + 0.5, file=_descriptor)


def request(path: Path, pids: Iterable[int]) -> None:
    """In the parent: have the processes write their stacks to `path`. They must be killed afterwards."""
    if sys.platform == "win32":
        path.with_suffix(".wanted").touch()
        time.sleep(1.0)
        return
    for _, pid in zip(range(_MOST_PROCESSES), pids, strict=False):
        with path.open("a") as file:
            file.write(f"\nProcess {pid}:\n")
        size = path.stat().st_size
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGUSR1)
            _await_answer(path, size, pid)


def _await_answer(path: Path, size_before: int, pid: int) -> None:
    size = size_before
    for _ in range(50):
        time.sleep(0.02)
        previous, size = size, path.stat().st_size
        if size == previous > size_before:
            return
        os.kill(pid, 0)  # a process that is not Python's dies of the signal


def _await_request(path: Path, descriptor: int) -> None:
    while not path.with_suffix(".wanted").exists():
        time.sleep(0.2)
    expect_progress(None)
    os.write(descriptor, f"\nProcess {os.getpid()}:\n".encode())
    faulthandler.dump_traceback(descriptor)
