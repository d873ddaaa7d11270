"""Where rules and caches are kept."""

import os
import sys
from pathlib import Path

from torchvet.results.identity import digest

HOME_VARIABLE = "TORCHVET_HOME"


def home() -> Path:
    # Not platformdirs: importing it would take half the time that a selection may.
    if chosen := os.environ.get(HOME_VARIABLE):
        return Path(chosen).expanduser()
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Application Support"
    else:
        base = os.environ.get("XDG_DATA_HOME") or "~/.local/share"
    return Path(os.path.expanduser(base), "torchvet")  # noqa: PTH111 - Path's own raises without a home


def default_rules() -> Path:
    """One file for each Python environment, since each has a torch of its own."""
    return home() / f"rules-{digest(os.path.realpath(sys.prefix))}.json"
