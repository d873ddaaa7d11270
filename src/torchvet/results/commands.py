"""The command that runs a check again."""

from __future__ import annotations

import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

# Options that change a check's outcome.
RERUN_OPTIONS = ("timeout", "startup_timeout", "max_memory", "seed", "fill_memory")


def rerun_command(backend: str, options: Mapping[str, Any]) -> list[str]:
    """All but the check's id."""
    command = ["torchvet", "check", "--backend", backend]
    for name in RERUN_OPTIONS:
        if value := options.get(name):
            command.append(f"--{name.replace('_', '-')}")
            command += [] if value is True else [str(value).removesuffix(".0")]
    return command


def command_line(arguments: Sequence[str]) -> str:
    return subprocess.list2cmdline(arguments) if sys.platform == "win32" else shlex.join(arguments)
