"""Writing a report's files into a folder, and never over a file of another kind."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from torchvet.analysis import frames
from torchvet.analysis.matrix import Matrix
from torchvet.errors import TorchvetError, clipped
from torchvet.report import badges, markdown
from torchvet.report.page import render
from torchvet.results.writer import explained, opening, replace_file, replacing, require_writable

_PAGE, _MARKDOWN, _BADGES = "index.html", "matrix.md", "badges"
# Every CSV file starts with this.
FIRST_FIELD = "column,"
_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
_CHECK_FIELDS = ["column", "backend", "id", "area", "outcome", "baseline", "duration", "message"]

TABLES: dict[str, Callable[[Matrix], pd.DataFrame]] = {
    "backends.csv": frames.backends,
    "matrix.csv": Matrix.by_area,
    "checks.csv": lambda matrix: matrix.checks[_CHECK_FIELDS],
    "operators.csv": lambda matrix: matrix.operators,
    "bench.csv": frames.bench,
}
# Each format's files, and the text by which an earlier report's are known.
_FILES = {
    "html": {_PAGE: render.SIGNATURE},
    "markdown": {_MARKDOWN: markdown.HEADING},
    "csv": dict.fromkeys(TABLES, FIRST_FIELD),
    "badges": {f"{_BADGES}/cpu.svg": badges.OPENING},
}


def require_report_folder(out: Path, formats: Collection[str]) -> None:
    for kind in formats:
        for name, signature in _FILES[kind].items():
            _require_own(out / name, signature)


def write_files(matrix: Matrix, out: Path, formats: Collection[str]) -> list[Path]:
    written = []
    if "html" in formats:
        with replacing(out / _PAGE) as file:
            render.write_page(matrix, file)
        written.append(out / _PAGE)
    if "markdown" in formats:
        replace_file(out / _MARKDOWN, markdown.markdown(matrix))
        written.append(out / _MARKDOWN)
    if "csv" in formats:
        for name, make in TABLES.items():
            with replacing(out / name) as file:
                write_csv(make(matrix), file)
            written.append(out / name)
    if "badges" in formats:
        _write_badges(badges.badges(matrix), out / _BADGES)
        written.append(out / _BADGES)
    return written


def _write_badges(files: dict[str, str], folder: Path) -> None:
    for name, badge in files.items():
        _require_own(folder / name, badges.OPENING)
        replace_file(folder / name, badge)
    # The badge of a backend that has left the matrix would go on vouching for it.
    for path in folder.glob("*.svg"):
        if path.name not in files and path.is_file() and badges.OPENING in opening(path):
            with explained(path):
                path.unlink()


def _require_own(path: Path, signature: str) -> None:
    require_writable(path)
    start = opening(path) if path.is_file() else ""
    if start and not (start.startswith(signature) if signature == FIRST_FIELD else signature in start):
        raise TorchvetError(f"{path} exists and is not from a torchvet report; choose another folder with --out")


def write_csv(frame: pd.DataFrame, file: TextIO) -> None:
    safe = pd.DataFrame({name: _cells(values) for name, values in frame.items()})
    safe.to_csv(file, index=False, lineterminator="\n")


def _cells(values: pd.Series[Any]) -> pd.Series[Any]:
    if isinstance(values.dtype, pd.CategoricalDtype):
        # The last entry is for the code -1, which stands for no value.
        cells = np.array([*map(_cell, values.cat.categories), ""], dtype=object)
        return pd.Series(cells[values.cat.codes.to_numpy()], index=values.index, dtype=object)
    return values if pd.api.types.is_numeric_dtype(values) else values.map(_cell)


def _cell(value: object) -> object:
    """One line, which no spreadsheet takes for a formula."""
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    line = clipped(value.strip().partition("\n")[0], 1000)
    return f"'{line}" if line.startswith(_FORMULA_STARTS) else line
