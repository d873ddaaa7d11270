"""The file in which a worker notes what it is doing. The parent reads it after a crash or a hang."""

from __future__ import annotations

import mmap
from pathlib import Path
from typing import NamedTuple

_SLOT = 128


class Whereabouts(NamedTuple):
    activity: str
    operator: str


class Blackbox:
    """A mapped file: it is cheap to write at every operator, and it outlives the worker."""

    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), 2 * _SLOT)

    def note_activity(self, activity: str) -> None:
        self._map[:_SLOT] = _padded(activity)

    def note_operator(self, operator: str) -> None:
        self._map[_SLOT:] = _padded(operator)


def create_blackbox(path: Path) -> None:
    path.write_bytes(_padded("") * 2)


def read_blackbox(path: Path) -> Whereabouts:
    content = path.read_bytes()
    return Whereabouts(*(part.decode(errors="replace").strip() for part in (content[:_SLOT], content[_SLOT:])))


def _padded(text: str) -> bytes:
    return text.encode()[:_SLOT].ljust(_SLOT)
