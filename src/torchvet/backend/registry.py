"""What a backend's name refers to. Runs no adapter code, so the parent process may use it."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass, replace
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path

from torchvet import bundled
from torchvet.errors import TorchvetError

ENTRY_POINT_GROUP = "torchvet.backends"
ALIASES = {"rocm": "cuda", "directml": "dml"}
ALL = "all"


@dataclass(frozen=True)
class Spec:
    """A backend as the user named it."""

    # A registered name, or the path of an adapter file.
    source: str
    index: int | None = None

    @property
    def is_file(self) -> bool:
        return self.source.lower().endswith(".py")

    def at(self, index: int | None) -> Spec:
        return replace(self, index=index)

    def label(self, adapter_name: str) -> str:
        """The backend's name in results."""
        return adapter_name if self.index is None else f"{adapter_name}:{self.index}"

    def __str__(self) -> str:
        return self.label(self.source)


def registered() -> dict[str, Path | EntryPoint]:
    """Every adapter by name. A vendor's own replaces the built-in one of the same name."""
    built_in = {path.stem: path for path in sorted(bundled.BACKENDS.glob("*.py"))}
    return {**built_in, **{point.name.lower(): point for point in entry_points(group=ENTRY_POINT_GROUP)}}


def parse_spec(text: str) -> Spec:
    """Read `xpu`, `dml:1`, `path/to/adapter.py` or `path/to/adapter.py:1`."""
    text = text.strip()
    source, colon, index = text.rpartition(":")
    if not colon or text.lower().endswith(".py") or re.search(r"[\\/]", index):
        spec = Spec(text)
    elif index.isascii() and index.isdigit():
        spec = Spec(source, int(index))
    else:
        raise TorchvetError(f"backend {text!r}: the device index must be a number from 0 up, as in dml:1")
    if not spec.is_file:
        return replace(spec, source=_registered_name(spec.source))
    path = Path(spec.source).expanduser()
    if not path.is_file():
        raise TorchvetError(f"adapter file {spec.source} does not exist")
    return replace(spec, source=str(path))


def _registered_name(text: str) -> str:
    names = registered()
    name = text.lower()
    if name in names or name in ALIASES:
        return name if name in names else ALIASES[name]
    if name == ALL:
        raise TorchvetError("'all' stands for several devices, and one is needed here")
    near = difflib.get_close_matches(name, [*names, *ALIASES, ALL], cutoff=0.6)
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    raise TorchvetError(
        f"unknown backend {text!r}.{hint} Give one of {', '.join(names)}, or the path of an adapter's .py file."
    )
