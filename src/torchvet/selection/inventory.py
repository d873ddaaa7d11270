"""The machine's devices, as child processes found them. Answers are kept while nothing seems to have changed."""

import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchvet.errors import TorchvetError
from torchvet.results import machine
from torchvet.results.machine import digest, machine_id

EVERY_BACKEND = "all"
_LIFETIME = 24 * 3600
# Names that begin so differ between shells, jobs and ranks. Any other variable might hide a device.
_VOLATILE = (
    *("PWD", "OLDPWD", "SHLVL", "LINES", "COLUMNS", "WINDOWID", "SSH_", "TERM", "ITERM_", "TMUX", "STY", "WT_"),
    *("RANK", "LOCAL_RANK", "GROUP_RANK", "ROLE_RANK", "MASTER_", "TORCHELASTIC_", "SLURM_", "PYTEST_"),
    *("VSCODE_", "JPY_", "GNOME_", "XDG_SESSION", "DBUS_", "KMP_", "TORCHINDUCTOR_"),
)


class Device(NamedTuple):
    """One device, or a backend that has none and why."""

    # An adapter's name or file.
    source: str
    backend: str
    problem: str = ""
    device_index: int = 0
    is_default: bool = True
    name: str = ""
    torch_type: str = ""
    kind: str | None = None
    total_memory: int | None = None
    versions: dict[str, str] = {}  # noqa: RUF012
    simulated: bool = False
    has_autocast: bool = False

    @property
    def label(self) -> str:
        return self.backend if self.is_default else f"{self.backend}:{self.device_index}"

    @property
    def spec(self) -> str:
        return f"{self.source}:{self.device_index}"


def find(sources: Sequence[str]) -> list[Device]:
    """The devices of these adapters, or of `EVERY_BACKEND`."""
    found = {source: _recall(source) for source in sources}
    if unknown := [source for source, devices in found.items() if devices is None]:
        from torchvet.selection.probe import probe

        for source, (facts, is_lasting) in probe(unknown).items():
            found[source] = devices = [Device(**fields) for fields in facts]
            if is_lasting:
                _remember(source, devices)
    return [device for devices in found.values() for device in devices or ()]


def forget() -> None:
    for path in (machine.home() / "devices").glob("*.json"):
        with suppress(OSError):
            path.unlink()


@cache
def _surroundings() -> str:
    """Once for a process, since loading a backend sets variables of its own."""
    variables = {name: value for name, value in os.environ.items() if name != "_" and not name.startswith(_VOLATILE)}
    libraries = [folder for folder in sys.path if folder.endswith("-packages")]
    return digest(machine_id(), sys.executable, variables, [_modified(folder) for folder in libraries])


def _modified(path: str) -> int:
    try:
        return Path(path).stat().st_mtime_ns
    except OSError:
        return 0


def _path(source: str) -> Path:
    edited = _modified(source) if source.lower().endswith(".py") else 0
    return machine.home() / "devices" / f"{digest(_surroundings(), source, edited)}.json"


def _booted() -> float:
    return abs(time.time() - time.monotonic())


def _recall(source: str) -> list[Device] | None:
    with suppress(OSError, ValueError, TypeError):  # a damaged cache is as good as none
        check, entry = json.loads(_path(source).read_bytes())
        written, booted, devices = entry
        # A new driver or card mostly needs a restart.
        is_fresh = abs(time.time() - written) < _LIFETIME and abs(booted - _booted()) < 10
        if check == digest(Device._fields, entry) and is_fresh:
            return [Device(*fields) for fields in devices]
    return None


def _remember(source: str, devices: list[Device]) -> None:
    from torchvet.results.writer import replace_file

    path = _path(source)
    with suppress(OSError, TorchvetError):  # a read-only home costs only time
        path.parent.mkdir(parents=True, exist_ok=True)
        entry = [time.time(), _booted(), devices]
        replace_file(path, json.dumps([digest(Device._fields, entry), entry]))
        for other in path.parent.glob("*.json"):
            if time.time() - other.stat().st_mtime > _LIFETIME:
                other.unlink()
