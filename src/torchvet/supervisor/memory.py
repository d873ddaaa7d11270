"""The host memory of a group of processes."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil


def resident(processes: Iterable[psutil.Process]) -> int:
    """A quick upper bound, which counts a shared page once for each process."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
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
