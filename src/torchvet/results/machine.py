"""This machine: its anonymous ids, by which records from many runs are matched, and where rules and caches are kept."""

from __future__ import annotations

import hashlib
import json
import os
import platform
import sys
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torchvet.results.records import BackendRecord


HOME_VARIABLE = "TORCHVET_HOME"


def digest(*facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]


@cache
def machine_id() -> str:
    installation = Path("/etc/machine-id")
    salt = installation.read_text() if os.access(installation, os.R_OK) else ""
    return digest(salt, platform.node(), platform.system(), platform.machine())


def system_name() -> str:
    return f"{platform.system()} {platform.release()} {platform.machine()}"


def device_id(backend: BackendRecord) -> str:
    """Equal only for the same device of the same machine, under the same torch, vendor package and driver."""
    return digest(machine_id(), backend.adapter, backend.device_index, backend.device_name, backend.versions)


def home() -> Path:
    if chosen := os.environ.get(HOME_VARIABLE):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_data_path("torchvet", appauthor=False)


def default_rules() -> Path:
    """One file for each Python environment, since each has a torch of its own."""
    return home() / f"rules-{digest(os.path.realpath(sys.prefix))}.json"
