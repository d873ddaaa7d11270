"""Starting the process in which a script runs."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from dataclasses import asdict, dataclass
from typing import NoReturn

from torchvet.launcher.script import Script

# The first entry of the path is the working folder, whose modules must not shadow those of torch.
_BOOT = "import sys; sys.path[0] or sys.path.pop(0); from torchvet.launcher.main import main; main()"


@dataclass
class Settings:
    backend: str
    # None stands for the saved results.
    results: list[str] | None
    on_cpu: list[str]


def start(settings: Settings, script: Script) -> NoReturn:
    """This process becomes the script's, so that signals, streams and the exit status are its own."""
    command = [sys.executable, "-c", _BOOT, json.dumps(asdict(settings)), *script.words]
    if sys.platform != "win32":
        os.execv(sys.executable, command)
    signal.signal(signal.SIGINT, lambda *_: None)  # Windows has no exec, and tells the child of Ctrl-C by itself
    sys.exit(subprocess.call(command))
