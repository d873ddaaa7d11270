"""A process and all its descendants, started so that they end together, and with the parent."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

if sys.platform == "win32":
    from torchvet.worker.job_object import JobObject
else:
    from torchvet.worker import keeper

# A process stuck in a driver may ignore even a kill; the run must not wait on it for good.
_KILL_PATIENCE = 10.0


class _Tree:
    # The leader's standard streams are the child's.
    leader: subprocess.Popen[bytes]

    def members(self) -> list[psutil.Process]:
        try:
            leader = psutil.Process(self.leader.pid)
            return [leader, *leader.children(recursive=True)]
        except psutil.Error:
            return []

    def wait(self, seconds: float = _KILL_PATIENCE) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.leader.wait(seconds)


if sys.platform == "win32":

    class ProcessTree(_Tree):
        """Held in a Job Object, which Windows empties when the parent's handle closes."""

        def __init__(self, command: list[str], env: Mapping[str, str], scratch: Path) -> None:
            create_suspended = 0x4  # so that it starts no process of its own before it is in the job
            self._job = JobObject()
            self.leader = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                creationflags=create_suspended | subprocess.CREATE_NEW_PROCESS_GROUP,
            )
            try:
                self._job.add(self.leader.pid)
                psutil.Process(self.leader.pid).resume()
            except BaseException:
                self.leader.kill()
                raise

        def status(self) -> int | None:
            return self.leader.poll()

        def kill(self) -> None:
            self._job.close()
            self.wait()

else:

    class ProcessTree(_Tree):
        """Led by a keeper in a session of its own, which Ctrl-C does not reach."""

        def __init__(self, command: list[str], env: Mapping[str, str], scratch: Path) -> None:
            self._status_file = scratch / "status"
            keepers_end, parents_end = os.pipe()
            self._lifeline = os.fdopen(parents_end, "wb", buffering=0)
            arguments = [str(keepers_end), str(scratch), str(Path(psutil.__file__).parents[1])]
            try:
                self.leader = subprocess.Popen(
                    [sys.executable, "-I", "-S", keeper.__file__, *arguments, *command],
                    env=env,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    pass_fds=[keepers_end],
                    start_new_session=True,
                )
            finally:
                os.close(keepers_end)

        def members(self) -> list[psutil.Process]:
            return super().members()[1:]  # without the keeper

        def status(self) -> int | None:
            """The child's exit status, negative for a signal, or None while it runs."""
            if self.leader.poll() is None:
                return None
            with suppress(OSError, ValueError):
                return int(self._status_file.read_text())
            return self.leader.returncode

        def kill(self) -> None:
            with self._lifeline, suppress(BrokenPipeError):
                self._lifeline.write(keeper.FAREWELL)
            self.wait()


def resident(processes: Iterable[psutil.Process]) -> int:
    """A quick upper bound, which counts a shared page once for each process."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def cpu_seconds(processes: Iterable[psutil.Process]) -> float:
    """With those of their children that have ended, such as a compiler."""
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def footprint(processes: Iterable[psutil.Process]) -> int:
    """Bytes in use, with shared pages counted once. Slower than `resident`."""
    own = shared = 0
    for process in processes:
        try:
            info = process.memory_full_info()
        except (psutil.AccessDenied, OSError):  # macOS shows this only to the process itself
            own += resident([process])
        except psutil.Error:
            continue
        else:
            if sys.platform == "linux" and hasattr(info, "pss"):
                own += info.pss + info.swap
            else:
                own += info.uss
                shared = max(shared, info.rss - info.uss)
    return own + shared
