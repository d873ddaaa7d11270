"""The process of `torchvet exec`."""

from __future__ import annotations

import atexit
import json
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchvet.backend.loader import device_name, get_backend
from torchvet.backend.registry import parse_spec
from torchvet.errors import BAD_INPUT, TorchvetError, is_refusal, refused_operator
from torchvet.extras import keep_frameworks_off_the_device
from torchvet.launcher.script import Script, own_traceback
from torchvet.launcher.start import Settings
from torchvet.results.text import on_one_line

if TYPE_CHECKING:
    from torchvet.backend.contract import Backend


def main() -> None:
    settings, script = Settings(**json.loads(sys.argv[1])), Script.parse(sys.argv[2:])
    try:
        backend = _prepare(settings, script)
    except TorchvetError as error:
        print(f"ERROR: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    try:
        script.run()
    except SystemExit:
        raise
    except BaseException:
        sys.excepthook = partial(_show_error, sys.excepthook, backend)
        raise  # Python ends itself, as by the signal after Ctrl-C


def _prepare(settings: Settings, script: Script | None = None) -> Backend:
    """Without a script, this is a process that the script has spawned."""
    keep_frameworks_off_the_device()
    backend = get_backend(settings.backend)
    # They import torch, which had to wait for the adapter's environment.
    from torchvet.backend.patches import Patches
    from torchvet.launcher.redirection import redirect
    from torchvet.routes.api import install, say
    from torchvet.routes.known import known_defects

    results = None if settings.results is None else list(map(Path, settings.results))
    known = known_defects(backend, results, settings.on_cpu, say if script else lambda _: None)
    patches = Patches()
    costs, redirection = install(patches, backend, known), redirect(patches, backend, say)
    patches.call_when_spawned(_prepare, settings)
    if script is None:
        return backend
    label, pid = parse_spec(settings.backend).label(backend.name), os.getpid()
    name = f"{label} ({device_name(backend, backend.index)}{', simulated' * backend.simulated})"
    basis = f"with workarounds from {known.source}" if known.source else "and no results say what its defects are"
    say(on_one_line(f"{script.name} runs on {name}, {basis}."))

    def close() -> None:
        if os.getpid() == pid:
            say(*costs.lines())
            if not redirection.has_used_the_device:
                say(on_one_line(f"{script.name} never used {label}: this process put no tensor on it."))

    atexit.register(close)
    return backend


def _show_error(show: Any, backend: Backend, kind: type[BaseException], error: BaseException, trace: Any) -> None:
    from torchvet.routes.api import say

    trace = own_traceback(trace)
    show(kind, error.with_traceback(trace), trace)
    if is_refusal(error) and (operator := refused_operator(error)):
        say(f"{backend.name} lacks {operator}. With --on-cpu {operator} it runs on the CPU.")
