"""How much torchvet reads. A full run of one backend is about 25,000 checks in 30 MB."""

from __future__ import annotations

from pathlib import Path

from torchvet.errors import TorchvetError

_MB, _GB = 2**20, 2**30
LINE_CHARACTERS = 16 * _MB
RESULTS_FILE_BYTES = 2 * _GB
ALL_RESULTS_BYTES = 4 * _GB
RESULTS_FILES = 10_000
COLUMNS = 500
# Baselines and rules.
DOCUMENT_BYTES = 64 * _MB


def size_of(path: Path, what: str, most: int) -> int:
    """Refuses a file that is too large without reading any of it."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise TorchvetError(f"cannot read {what} {path}: {error.strerror}") from error
    if size > most:
        raise TorchvetError(f"{what} {path} is over the limit of {in_words(most)}")
    return size


def in_words(limit: int) -> str:
    return f"{limit / _GB:g} GiB" if limit >= _GB else f"{limit / _MB:g} MiB"
