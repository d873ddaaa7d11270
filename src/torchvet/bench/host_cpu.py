"""Giving the CPU a fair chance."""

from __future__ import annotations

import math
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import torch


def use_real_threads(*, user_chose: bool) -> None:
    """Undo what a vendor's package did to the thread pool, and keep within a container's share of the cores."""
    if not user_chose:
        threads = torch.get_num_threads()
        torch.set_num_threads(min(threads if threads > 1 else psutil.cpu_count(logical=False) or 1, _usable_cores()))


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


@cache
def may_gain_from_bfloat16() -> bool:
    """Without instructions for it, a whole step in bfloat16 can take minutes."""

    def quickest(dtype: torch.dtype) -> float:
        values, times = torch.ones(256, 256, dtype=dtype), []
        for _ in range(5):
            began = time.perf_counter()
            values @ values
            times.append(time.perf_counter() - began)
        return min(times)

    return quickest(torch.bfloat16) < 1.5 * quickest(torch.float32)
