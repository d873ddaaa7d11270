"""Lightning comes under two import names, whose classes do not mix."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from typing import Any, Literal

from torchvet.extras import framework

Kind = Literal["trainer", "fabric"]
_NAMES = {"trainer": ("lightning.pytorch", "pytorch_lightning"), "fabric": ("lightning.fabric", "lightning_fabric")}


def packages(kind: Kind) -> list[Any]:
    """Those that the program has imported; failing that, all that are installed."""
    names = _NAMES[kind]
    imported = [name for name in names if name in sys.modules]
    installed = [name for name in names if find_spec(name.partition(".")[0])]
    return [framework(name, "lightning") for name in imported or installed or names[:1]]
