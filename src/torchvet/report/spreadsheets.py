"""The matrix as CSV files."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TextIO

import numpy as np
import pandas as pd

from torchvet.analysis import frames
from torchvet.analysis.matrix import Matrix
from torchvet.errors import clipped

# Every file starts with this.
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
