"""What a supervised child is allowed."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from torchvet.errors import TorchvetError
from torchvet.results.units import SIZE_UNITS

DEFAULT_TIMEOUT = 120.0
# A GPU's libraries alone take gigabytes.
_LEAST_SHARE = 4 * 2**30
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Limits:
    # Seconds allowed between two ticks of progress.
    timeout: float
    # The same while a process starts: importing a backend can be silent for minutes.
    startup_timeout: float
    # Bytes for the whole process tree.
    max_memory: int
    # Whether that is the default, which workers that run at once divide among them.
    shares_memory: bool = False

    def shared_by(self, workers: int) -> Limits:
        share = max(self.max_memory // workers, min(self.max_memory, _LEAST_SHARE))
        return replace(self, max_memory=share) if self.shares_memory else self

    @property
    def ceiling(self) -> float:
        """Seconds allowed for one task, however much progress it makes."""
        return 10 * self.timeout

    @classmethod
    def of(
        cls, timeout: float | None = None, startup_timeout: float | None = None, max_memory: str | None = None
    ) -> Limits:
        """Limits from the user's options, with defaults for the rest."""
        for seconds in (timeout, startup_timeout):
            if seconds is not None and not (math.isfinite(seconds) and seconds > 0):
                raise TorchvetError(f"a timeout must be a positive number of seconds, not {seconds:g}")
        timeout = timeout or DEFAULT_TIMEOUT
        return cls(
            timeout=timeout,
            # However short the timeout, torch has to be imported.
            startup_timeout=startup_timeout or max(5 * timeout, 20.0),
            max_memory=parse_size(max_memory) if max_memory else machine_memory() * 3 // 5,
            shares_memory=not max_memory,
        )


def machine_memory() -> int:
    """The machine's RAM, or its container's share of it."""
    sizes = [psutil.virtual_memory().total]
    for path in map(Path, _CGROUP_LIMITS):
        if path.is_file() and (limit := path.read_text().strip()).isdigit():
            sizes.append(int(limit))
    return min(sizes)


def parse_size(text: str) -> int:
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt])(?:i?b)?\s*", text.lower())
    if not match or float(match[1]) == 0:
        raise TorchvetError(f"{text!r} is not a memory size; write it with a unit, such as 2GB or 512MB")
    return int(float(match[1]) * SIZE_UNITS[match[2]])
