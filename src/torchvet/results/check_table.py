"""Checks as one DataFrame, gathered as they are read: as records, two million would not fit in memory."""

from __future__ import annotations

from array import array
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from pydantic_core import to_json

from torchvet.results import operators
from torchvet.results.records import CheckRecord
from torchvet.results.text import printable
from torchvet.results.vocabulary import SEVERITY, WENT_WRONG

_BATCH = 500
_TEXTS = ("run", "device", "backend", "id", "area", "outcome", "baseline", "message", "promise", "reproducer")
_NUMBERS = {"duration": "d", "seed": "q", "attempt": "q"}
_FIELDS = attrgetter(*_TEXTS, *_NUMBERS, "reproduced", "measured")


class _Texts(dict[str | None, int]):
    """One column. Each text is kept once, and made safe to show once."""

    def __init__(self) -> None:
        super().__init__()
        self.codes = array("i")
        self._safe: dict[str, int] = {}

    def __missing__(self, text: str | None) -> int:
        code = self[text] = self._safe.setdefault(printable(text or ""), len(self._safe))
        return code

    def add(self, texts: Sequence[str | None]) -> None:
        self.codes.extend(map(self.__getitem__, texts))

    def column(self) -> pd.Categorical[str]:
        return _categorical(np.asarray(self.codes), list(self._safe))


class CheckTable:
    def __init__(self) -> None:
        self._waiting: list[CheckRecord] = []
        self._texts = {name: _Texts() for name in (*_TEXTS, "support")}
        self._numbers: dict[str, array[Any]] = {name: array(kind) for name, kind in _NUMBERS.items()}
        self._reproduced: list[bool | None] = []
        # As JSON, which takes a third of the memory and is what the page needs.
        self._measured: list[bytes] = []

    def add(self, check: CheckRecord) -> None:
        self._waiting.append(check)
        if len(self._waiting) == _BATCH:
            self._take_waiting()

    def merged(self, run_order: Mapping[str, int], column_of: Mapping[str, int], names: Sequence[str]) -> pd.DataFrame:
        """One row for each column and check. `column_of` gives each device's place among the `names`."""
        self._take_waiting()
        frame = pd.DataFrame(
            {
                **{name: texts.column() for name, texts in self._texts.items()},
                **{name: np.asarray(numbers) for name, numbers in self._numbers.items()},
                "reproduced": pd.Series(self._reproduced, dtype=object),
                "measured": pd.Series(self._measured, dtype=object),
            }
        )
        severity = _looked_up(frame["outcome"], {outcome: rank for rank, outcome in enumerate(SEVERITY)})
        ranks = pd.DataFrame(
            {
                "column": _looked_up(frame["device"], column_of),
                "device": frame["device"].cat.codes,
                "id": frame["id"].cat.codes,
                "ran": severity > SEVERITY.index("notrun"),
                "run": _looked_up(frame["run"], run_order),
                "severity": severity,
            }
        )
        # On one device, as in `DeviceResults.add`; then, of like devices, the worst.
        of_devices = _best(ranks, ["device", "id"], ["ran", "run", "severity"])
        standing = _best(of_devices, ["column", "id"], ["severity", "run"]).sort_values("column", kind="stable")
        frame["column"] = _categorical(ranks["column"].to_numpy(), list(names))
        frame["machines_differ"] = False
        if len(standing) < len(of_devices):
            judged = of_devices[of_devices["severity"] > SEVERITY.index("skip")]
            differ = judged.groupby(["column", "id"])["severity"].transform("nunique") > 1
            frame.loc[differ.index, "machines_differ"] = differ
        frame["failed_earlier"] = False
        if len(of_devices) < len(ranks):
            went_wrong = frame["outcome"].isin(WENT_WRONG)
            ever = went_wrong.groupby([ranks["column"], ranks["id"]]).transform("any")
            frame["failed_earlier"] = ever & ~went_wrong
        return frame.take(standing.index.to_numpy()).reset_index(drop=True)

    def _take_waiting(self) -> None:
        checks, self._waiting = self._waiting, []
        if not checks:
            return
        *fields, reproduced, measured = zip(*map(_FIELDS, checks), strict=True)
        for name, values in zip((*_TEXTS, *_NUMBERS), fields, strict=True):
            (self._texts[name].add if name in _TEXTS else self._numbers[name].extend)(values)
        self._texts["support"].add([operators.support(one) if one.area == operators.AREA else "" for one in checks])
        self._reproduced += reproduced
        self._measured += [to_json(figures, inf_nan_mode="null") if figures else b"{}" for figures in measured]


def _categorical(codes: np.ndarray[Any, Any], texts: list[str]) -> pd.Categorical[str]:
    return pd.Categorical.from_codes(codes, pd.Index(texts, dtype=object))


def _looked_up(texts: pd.Series[Any], numbers: Mapping[Any, int]) -> np.ndarray[Any, Any]:
    return np.array([numbers[text] for text in texts.cat.categories], dtype=np.int32)[texts.cat.codes.to_numpy()]


def _best(ranks: pd.DataFrame, group: list[str], order: list[str]) -> pd.DataFrame:
    """Of each group's rows the last in that order. The rows that are left keep their own order."""
    rivals = ranks[ranks.duplicated(group, keep=False)].sort_values(order, kind="stable")
    return ranks.drop(rivals.index[rivals.duplicated(group, keep="last")])
