"""What a worker is doing, kept in a mapped file: cheap to write at every operator, and it outlives the worker."""

from __future__ import annotations

import mmap
from pathlib import Path
from typing import NamedTuple

_SLOT = 128


class Whereabouts(NamedTuple):
    activity: str
    operator: str


class Blackbox:
    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._map = mmap.mmap(file.fileno(), 2 * _SLOT)

    def note_activity(self, activity: str) -> None:
        self._map[:_SLOT] = _padded(activity)

    def note_operator(self, operator: str) -> None:
        self._map[_SLOT:] = _padded(operator)


def create(path: Path) -> None:
    path.write_bytes(_padded("") * 2)


def read(path: Path) -> Whereabouts:
    content = path.read_bytes()
    return Whereabouts(*(part.decode(errors="replace").strip() for part in (content[:_SLOT], content[_SLOT:])))


def _padded(text: str) -> bytes:
    return text.encode()[:_SLOT].ljust(_SLOT)
