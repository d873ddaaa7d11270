"""A script that stands between parent and child on POSIX, and sees to it that no descendant survives.

The child cannot do this itself: it may be frozen when the parent is killed. The keeper ends the whole tree
when the child exits, or when the lifeline, a pipe that only the parent holds, closes.

Arguments: the lifeline's descriptor, the scratch folder, psutil's parent folder, the child's command.
"""

import contextlib
import os
import signal
import sys
import threading
import time

assert sys.platform != "win32"

PR_SET_CHILD_SUBREAPER = 36
# Sent down the lifeline by a parent that is alive, and will remove the scratch folder itself.
FAREWELL = b"."


def adopt_orphans() -> None:
    """Linux only: descendants that lose their parent become ours, even from a session of their own."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_descendants(group: int) -> bool:
    """Kill the child's process group and whatever has left it. Returns whether any process was found."""
    import psutil

    descendants = psutil.Process().children(recursive=True)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    for process in descendants:
        with contextlib.suppress(psutil.Error):
            process.kill()
    return bool(descendants)


def main(lifeline: int, scratch: str, command: list[str]) -> None:
    adopt_orphans()
    os.set_inheritable(lifeline, False)
    child = os.posix_spawn(command[0], command, os.environ, setpgroup=0)
    parent_died = threading.Event()

    def watch_parent() -> None:
        if os.read(lifeline, 1) != FAREWELL:
            parent_died.set()
        kill_descendants(child)

    threading.Thread(target=watch_parent, daemon=True).start()
    while (ended := os.wait())[0] != child:
        pass
    while kill_descendants(child):
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        time.sleep(0.005)
    if parent_died.is_set():
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)
    else:
        status = os.open(f"{scratch}/status", os.O_WRONLY | os.O_CREAT)
        os.write(status, str(os.waitstatus_to_exitcode(ended[1])).encode())
    os._exit(0)


if __name__ == "__main__":
    sys.path.append(sys.argv[3])
    main(int(sys.argv[1]), sys.argv[2], sys.argv[4:])
