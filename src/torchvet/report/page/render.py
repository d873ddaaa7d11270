"""Filling the page's template."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter
from pathlib import Path
from typing import TextIO

import jinja2

import torchvet
from torchvet.analysis.assessment import USES
from torchvet.analysis.matrix import Matrix
from torchvet.report import answers, diagnosis, sentences
from torchvet.report.defect_list import WORST
from torchvet.report.page import data
from torchvet.results.records import RunRecord
from torchvet.results.vocabulary import TIERS, WENT_WRONG, Outcome

# Near the top of every page.
SIGNATURE = '<meta name="generator" content="torchvet'
_HERE = Path(__file__).parent
# They share one scope, and each uses only those before it.
_SCRIPTS = (
    "dom",
    "data",
    "route",
    "parts",
    "grid",
    "search",
    "chart",
    "memory",
    "speed",
    "operators",
    "checks",
    "check",
    "defects",
    "theme",
    "main",
)
_STYLES = ("colours", "layout", "marks", "overview", "views")
_SELECTION = ("level", "areas", "checks", "keyword", "markers", "shard", "workloads", "sizes")


def write_page(matrix: Matrix, file: TextIO) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        matrix=matrix,
        answers=answers,
        diagnosis=diagnosis,
        sentences=sentences,
        data=data,
        TIERS=TIERS,
        USES=USES,
        WORST=WORST,
        tone=_tone,
        selection=_selection,
    )
    environment.filters.update(number="{:,}".format, moment=lambda started: started[:16].replace("T", " "))
    script = '"use strict";\n' + _joined("scripts", _SCRIPTS, "js")
    parts = environment.get_template("page.html").generate(
        version=torchvet.__version__,
        latest=max((run.started for column in matrix.columns for run in column.runs), default=""),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=_joined("styles", _STYLES, "css"),
        summary=data.summary(matrix),
        blocks=data.blocks(matrix),
    )
    file.writelines(parts)


def _joined(folder: str, names: tuple[str, ...], suffix: str) -> str:
    return "\n".join((_HERE / folder / f"{name}.{suffix}").read_text(encoding="utf-8") for name in names)


def _tone(counts: Counter[Outcome]) -> str:
    """A cell is green only if every check in it passed."""
    if WENT_WRONG & counts.keys():
        return "bad"
    return "doubt" if counts["notrun"] else "good" if counts.keys() == {"pass"} else "none"


def _selection(run: RunRecord) -> str:
    chosen = {name: value for name in _SELECTION if (value := run.options.get(name))}
    return "; ".join(
        f"{name} {', '.join(map(str, value)) if isinstance(value, list) else value}" for name, value in chosen.items()
    )
