"""What the page reads: its legend, and the checks in packed blocks that are unpacked on demand."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Iterator
from pathlib import PurePath
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pydantic_core import to_json

from torchvet.analysis import tiers
from torchvet.analysis.assessment import USES, Status
from torchvet.analysis.columns import Column
from torchvet.analysis.matrix import Matrix
from torchvet.report import sentences
from torchvet.report.answers import Ladder, ladders_of
from torchvet.report.bug_report import defect_script
from torchvet.report.defect_list import fields_of
from torchvet.results.cases import MEANINGS, Support
from torchvet.results.commands import rerun_command
from torchvet.results.records import BackendRecord, BenchRecord, RunRecord
from torchvet.results.units import with_prefix
from torchvet.results.vocabulary import TIERS, WENT_WRONG, DefectKind, Outcome

# In the order of a list: what went wrong comes first.
OUTCOMES: dict[Outcome, tuple[str, str]] = {
    "crash": ("\N{HEAVY EIGHT POINTED RECTILINEAR BLACK STAR}", "the process died, or hit the memory cap"),
    "timeout": ("\N{WHITE CIRCLE WITH UPPER RIGHT QUADRANT}", "no progress, or over the ceiling"),
    "fail": ("\N{MULTIPLICATION X}", "a wrong answer, or an unexpected error"),
    "error": ("!", "torchvet's own fault"),
    "notrun": ("?", "the run ended first"),
    "unsupported": ("\N{CIRCLED DIVISION SLASH}", "the backend lacks it, or refuses it cleanly"),
    "skip": ("\N{RIGHT-POINTING DOUBLE ANGLE QUOTATION MARK}", "this machine cannot show it"),
    "pass": ("\N{CHECK MARK}", "the promise held; nothing else counts as a pass"),
}
TONES = {"good": OUTCOMES["pass"][0], "bad": OUTCOMES["fail"][0], "doubt": "?", "none": "\N{EN DASH}"}
TIER_TONES = {"earned": "good", "not earned": "bad", "not established": "doubt", "earned with exceptions": "doubt"}

# For each answer about a model: its tone and its sign.
STATUSES: dict[Status, tuple[str, str]] = {
    "right": ("good", OUTCOMES["pass"][0]),
    "right with CPU fallbacks": ("fallback", "F"),
    "wrong": ("bad", OUTCOMES["fail"][0]),
    "does not run": ("doubt", OUTCOMES["unsupported"][0]),
    "not tried": ("none", "\N{EN DASH}"),
}
KINDS: dict[DefectKind, str] = {
    "wrong": "a silent wrong answer",
    "crash": "the process or the device dies",
    "hang": "it makes no progress",
    "leak": "memory or handles grow without end",
    "raises": "a valid call raises an error",
    "missing": "the backend refuses it cleanly",
    "lenient": "an invalid call is accepted",
}

_SUPPORT_SIGNS: dict[Support, str] = {
    "device": OUTCOMES["pass"][0],
    "unknown": "\N{WHITE CIRCLE}",
    "fallback": "F",
    "unsupported": OUTCOMES["unsupported"][0],
    "untested": "?",
    "wrong": OUTCOMES["fail"][0],
    "fatal": OUTCOMES["crash"][0],
}
SUPPORT = {support: (sign, MEANINGS[support]) for support, sign in _SUPPORT_SIGNS.items()}
_MAPPED = ("operator", "dtype", "support")
_LISTED = ("id", "area", "outcome", "baseline", "message", "promise")
_DETAILS = (
    "run",
    "device",
    "duration",
    "seed",
    "attempt",
    "reproduced",
    "machines_differ",
    "failed_earlier",
    "reproducer",
)
_DETAILS_A_BLOCK = 2000
# Fewer than these are packed well, and more are packed quickly.
_FEW_CHECKS = 30_000


def summary(matrix: Matrix) -> dict[str, Any]:
    return {
        "outcomes": [{"name": name, "sign": sign, "meaning": why} for name, (sign, why) in OUTCOMES.items()],
        "supports": [{"name": name, "sign": sign, "meaning": why} for name, (sign, why) in SUPPORT.items()],
        "kinds": KINDS,
        "wentWrong": sorted(WENT_WRONG),
        "detailsABlock": _DETAILS_A_BLOCK,
        "areas": matrix.areas,
        "tiers": [{"name": tier, "members": tiers.members(tier)} for tier in TIERS],
        "columns": [_column(matrix, column) for column in matrix.columns],
    }


def blocks(matrix: Matrix) -> Iterator[tuple[str, str]]:
    """Each block's id, and its JSON as zlib in base64. Lists come first, and work while the rest still loads."""
    level = 9 if len(matrix.checks) < _FEW_CHECKS else 1
    for place, column in enumerate(matrix.columns):
        checks = matrix.checks_of(column)
        yield f"checks-{place}", _packed({name: _field(checks[name].array) for name in _LISTED}, level)
        if column in matrix.support_counts:
            entries = matrix.operators[matrix.operators["column"] == column.name]
            yield f"operators-{place}", _packed({name: _field(entries[name].array) for name in _MAPPED}, level)
    for place, column in enumerate(matrix.columns):
        yield f"defects-{place}", _packed({"list": to_json(_defects(matrix, column))}, level)
    for place, column in enumerate(matrix.columns):
        checks = matrix.checks_of(column)
        details, measured = {name: checks[name].array for name in _DETAILS}, checks["measured"].tolist()
        for part, first in enumerate(range(0, len(checks), _DETAILS_A_BLOCK)):
            rows = slice(first, first + _DETAILS_A_BLOCK)
            fields = {name: _field(values[rows]) for name, values in details.items()}
            yield f"details-{part}-{place}", _packed({**fields, "measured": b"[%b]" % b",".join(measured[rows])}, level)


def _defects(matrix: Matrix, column: Column) -> list[dict[str, Any]]:
    assessment = matrix.assessments[column]
    cells: dict[object, list[tuple[str, str]]] = {}
    for model, own in assessment.models.items():
        for use in USES:
            for defect in own[use].defects:
                cells.setdefault(defect, []).append((model, use))
    return [
        {**fields_of(one), "script": defect_script(one, column), "cells": cells.get(one, [])}
        for one in assessment.defects
    ]


def _column(matrix: Matrix, column: Column) -> dict[str, Any]:
    return {
        "name": column.name,
        "title": column.title,
        "state": matrix.state(column),
        "reason": column.backend.reason,
        "isWindows": column.os.startswith("Windows"),
        "counts": [[area, counts] for area, counts in matrix.counts[column].items()],
        "supports": matrix.support_counts.get(column),
        "defects": len(matrix.assessments[column].defects),
        "ladders": [_ladder(ladder) for ladder in ladders_of(column)],
        "sources": [
            {
                "run": run.run,
                "device": device.backend.device,
                "started": run.started,
                "rerun": _rerun(device.backend, run),
            }
            for device in column.devices
            for run in device.runs
        ],
    }


def _rerun(backend: BackendRecord, run: RunRecord) -> list[str]:
    """The command that reruns a check, but for the check's id."""
    _, colon, index = backend.backend.partition(":")
    # The file lay on another machine, so only its name is of use.
    source = PurePath(backend.adapter_file.replace("\\", "/")).name if backend.adapter_file else backend.adapter
    return rerun_command(f"{source}{colon}{index}", run.options)


def _ladder(ladder: Ladder) -> dict[str, Any]:
    last = ladder.rungs[-1]
    return {
        "name": ladder.name,
        "summary": ladder.summary,
        "crossover": ladder.winning[0].size if ladder.winning else None,
        "stopped": last.stopped and sentences.STOPS[last.stopped],
        "fallbacks": sorted({name for rung in ladder.rungs for name in rung.fallbacks or ()}),
        "rungs": [_rung(rung) for rung in ladder.rungs],
    }


def _rung(rung: BenchRecord) -> dict[str, Any]:
    return {
        **rung.model_dump(include={"size", "verdict", "message", "speedup"}),
        "low": rung.speedup_low or rung.speedup,
        "high": rung.speedup_high or rung.speedup,
        "words": sentences.speed(rung),
        "meaning": sentences.size_in_words(rung.workload, rung.size) or sentences.batch_in_words(rung),
        "cpuStep": with_prefix(geometric_mean(rung.cpu_times), "s") if rung.cpu_times else "",
        "deviceStep": with_prefix(geometric_mean(rung.device_times), "s") if rung.device_times else "",
        "rate": with_prefix(rung.rate, f"{rung.unit}/s") if rung.rate else "",
        "coldStart": with_prefix(rung.cold_start, "s") if rung.cold_start else "",
        "payback": f"{rung.payback_steps:,} steps" if rung.payback_steps else "",
    }


def _field(values: ExtensionArray) -> bytes:
    """Texts repeat, so they come as `values` and the `codes` that point to them."""
    if not isinstance(values, pd.Categorical):
        return to_json(values.to_numpy().tolist())
    used, codes = np.unique(values.codes, return_inverse=True)
    return to_json({"values": values.categories[used].tolist(), "codes": codes.tolist()})


def _packed(fields: dict[str, bytes], level: int) -> str:
    text = b"{%b}" % b",".join(b'"%b":%b' % (name.encode(), field) for name, field in fields.items())
    return base64.b64encode(zlib.compress(text, level)).decode()
