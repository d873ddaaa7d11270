"""Results as DataFrames: for `torchvet.load_results`, and for the CSV files."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from pydantic_core import from_json

from torchvet.analysis.matrix import Matrix, read_matrix
from torchvet.errors import TorchvetError
from torchvet.results.records import BenchRecord
from torchvet.results.vocabulary import OUTCOMES

StrPath = str | os.PathLike[str]

_BACKEND_FIELDS = {"available", "reason", "device_kind", "total_memory", "versions", "capabilities"}
_BACKEND_FIELDS |= {"simulated", "emulation"}
_BENCH_FIELDS = [
    name for name in BenchRecord.model_fields if name not in ("type", "run", "machine", "device", "timed_calls")
]
_CHECK_FIELDS = ["column", "backend", "id", "area", "outcome", "baseline", "message", "promise", "duration", "seed"]
_CHECK_FIELDS += [
    "attempt",
    "reproduced",
    "machines_differ",
    "failed_earlier",
    "measured",
    "reproducer",
    "run",
    "device",
]


@dataclass(frozen=True, eq=False)
class Results:
    """Tables that join on `column`. docs/reports.md describes them."""

    backends: pd.DataFrame
    matrix: pd.DataFrame
    checks: pd.DataFrame
    operators: pd.DataFrame
    bench: pd.DataFrame


def load_results(*paths: StrPath | Iterable[StrPath]) -> Results:
    """Read results files, or folders of them, and merge them as `torchvet report` does.

    Raises `TorchvetError` for a file that cannot be read, and warns of a last line that is cut off.
    """
    files = [Path(one) for path in paths for one in ([path] if isinstance(path, str | os.PathLike) else path)]
    if not files:
        raise TorchvetError("load_results needs at least one results file or folder")
    cut_off: list[str] = []
    matrix = read_matrix([path.expanduser() for path in files], cut_off.append)
    for message in (*cut_off, *matrix.notices):
        warnings.warn(message, stacklevel=2)
    checks = _plain(matrix.checks[_CHECK_FIELDS])
    checks["measured"] = pd.Series([from_json(figures) for figures in checks["measured"]], dtype=object)
    return Results(backends(matrix), matrix.by_area(), checks, _plain(matrix.operators), bench(matrix))


def backends(matrix: Matrix) -> pd.DataFrame:
    rows = [
        {
            "column": column.name,
            "backend": column.backend.adapter,
            "device_name": column.backend.device_name,
            "torch": column.backend.versions.get("torch"),
            "os": column.os,
            "state": matrix.state(column),
            "scope": column.scope,
            **{name: tier.status for name, tier in matrix.tiers[column].items()},
            "tiers_version": matrix.assessments[column].version,
            **{f"{name} (current)": status for name, status in matrix.assessments[column].tiers.items()},
            **{outcome: matrix.total(column)[outcome] for outcome in OUTCOMES},
            **column.backend.model_dump(include=_BACKEND_FIELDS),
        }
        for column in matrix.columns
    ]
    return pd.DataFrame(rows)


def bench(matrix: Matrix) -> pd.DataFrame:
    rows = [
        {"column": column.name, **record.model_dump(exclude={"work": {"calls", "batch_size"}})}
        for column in matrix.columns
        for record in column.benches.values()
    ]
    return pd.DataFrame(rows, columns=["column", *_BENCH_FIELDS])


def _plain(frame: pd.DataFrame) -> pd.DataFrame:
    """Categories would bring values back that a user has filtered out."""
    return frame.astype(dict.fromkeys(frame.select_dtypes("category"), object))
