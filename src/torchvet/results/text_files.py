"""Opening the files that users hand in, however they saved them."""

from __future__ import annotations

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from torchvet.errors import TorchvetError
from torchvet.results.units import format_size

# Of a baseline or a rules file.
_DOCUMENT_BYTES = 64 * 2**20


@contextmanager
def open_text(path: Path, what: str) -> Iterator[TextIO]:
    """UTF-8 with or without a BOM, or UTF-16 as PowerShell writes it. Other bytes become lone surrogates."""
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.peek(4))
            # Only UTF-8 can escape every byte, and the last line of any file may be cut within a character.
            errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
            with io.TextIOWrapper(file, encoding, errors) as text:
                yield text
    except OSError as error:
        raise TorchvetError(f"cannot read {what} {path}: {error.strerror}") from error


def size_of(path: Path, what: str, most: int) -> int:
    """Refuses a file that is too large without reading any of it."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise TorchvetError(f"cannot read {what} {path}: {error.strerror}") from error
    if size > most:
        raise TorchvetError(f"{what} {path} is over the limit of {format_size(most)}")
    return size


def read_text(path: Path, what: str) -> str:
    """The whole of a baseline or a rules file."""
    size_of(path, what, _DOCUMENT_BYTES)
    with open_text(path, what) as file:
        text = file.read(_DOCUMENT_BYTES)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise TorchvetError(f"{what} {path} is not UTF-8 or UTF-16 text (line {line})") from error
    return text
