"""What adapters ask of the system: Windows' count of a process's GPU memory, and the tools that Triton needs."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

from torchvet.backend.capabilities import MemoryGauge
from torchvet.backend.description import is_wine


def gauge() -> MemoryGauge | None:
    """Call it once the process has used the device, since Windows lists only such processes."""
    if sys.platform != "win32":
        return None
    with suppress(Exception):  # pywin32 is missing, or the system has no such counter
        if committed_bytes():
            return MemoryGauge("Windows' GPU Process Memory counter", lambda device: committed_bytes())
    return None


def software_gauge() -> MemoryGauge | None:
    """Wine has no such counter. A software driver keeps device memory in shared pages, which are not committed."""
    return MemoryGauge("the process's shared pages", lambda device: _shared_pages()) if is_wine() else None


def committed_bytes() -> int:
    """Dedicated and shared memory together, on all GPUs. A driver moves pages between the two as it likes."""
    import win32pdh

    query = win32pdh.OpenQuery()
    try:
        # Counters have other names in other languages, and this call takes the English ones.
        counter = win32pdh.AddEnglishCounter(query, r"\GPU Process Memory(*)\Total Committed")
        win32pdh.CollectQueryData(query)
        values = win32pdh.GetFormattedCounterArray(counter, win32pdh.PDH_FMT_LARGE)
    finally:
        win32pdh.CloseQuery(query)
    return sum(value for instance, value in values.items() if instance.startswith(f"pid_{os.getpid()}_"))


def _shared_pages() -> int:
    memory = psutil.Process().memory_info()
    return int(memory.rss - memory.vms)


def triton_can_build(variable: str, *compilers: str) -> bool:
    """Triton builds its launcher at run time, with Python's headers and the compiler that `variable` names or one
    of `compilers`. Slim images have neither, which is no fault of the device."""
    has_compiler = any(map(shutil.which, [os.environ[variable]] if os.environ.get(variable) else compilers))
    return bool(find_spec("triton")) and has_compiler and Path(sysconfig.get_path("include"), "Python.h").is_file()
