"""The ids of the checks of OpInfo's entries and of models, and what their outcomes say of each operator and dtype."""

from __future__ import annotations

import gzip
import json
import re
from collections.abc import Iterable
from functools import cache
from typing import Literal, NamedTuple, get_args

from torchvet.bundled import CONFORMANCE
from torchvet.results.records import CheckRecord

AREA = "operators"
# The checks that replay the calls of real models. A case is MODEL-MODE-PRECISION.
RECORDED = "models::test_calls"
# JSON lines: the versions and the models' traits; the names of the cases; each case's calls, by number; then the calls.
RECORDED_PATH = CONFORMANCE / "models" / "calls.jsonl.gz"
# The map's columns for checks that have no dtype of their own.
COMBINED, INVALID = "combined", "invalid"
Form = Literal["forward", "backward", "out", "in_place", "non_finite", "errors"]
FORMS: tuple[Form, ...] = get_args(Form)
# From the worst to the best. `unknown` is a right answer from a backend that gives no signal of fallbacks.
Support = Literal["fatal", "wrong", "unsupported", "untested", "fallback", "unknown", "device"]
SUPPORT: tuple[Support, ...] = get_args(Support)
MEANINGS: dict[Support, str] = {
    "fatal": "crashes or hangs",
    "wrong": "wrong",
    "unsupported": "unsupported",
    "untested": "not judged",
    "fallback": "right by CPU fallback",
    "unknown": "right, unknown where it ran",
    "device": "right on the device",
}

# The id of each form's check, without a case.
TEMPLATES: dict[str, Form] = {f"{AREA}::test_{form}": form for form in FORMS}
# An entry's name may hold a hyphen too.
_LABEL = re.compile(r"(.+?)(?:-(bool|(?:u?int|b?float|b?complex)\d\w*)(-all)?)?\]")


class Case(NamedTuple):
    form: Form
    # The entry's name, and after a dot its variant's.
    operator: str
    # Empty for error inputs, which bring their own.
    dtype: str = ""
    # An entry's main dtype has two cases: one with a few samples, and this one with all.
    marked_all: bool = False

    @property
    def label(self) -> str:
        return "-".join(filter(None, (self.operator, self.dtype, "all" if self.marked_all else "")))

    @property
    def family(self) -> str:
        """The operator that this one mirrors, as `__rpow__` does `pow`; or else its own."""
        return re.sub(r"^__r(\w+)__$|^(?:v|linalg\.vec)(dot)$", r"\1\2", self.operator)

    @property
    def template(self) -> str:
        return f"{AREA}::test_{self.form}"

    @property
    def id(self) -> str:
        return f"{self.template}[{self.label}]"


def case_of(check_id: str) -> Case | None:
    template, _, label = check_id.partition("[")
    match = _LABEL.fullmatch(label) if template in TEMPLATES else None
    return Case(TEMPLATES[template], match[1], match[2] or "", bool(match[3])) if match else None


@cache
def recorded_cases() -> list[str]:
    """MODEL-MODE-PRECISION. Each worker collects these, so the calls are not read."""
    with gzip.open(RECORDED_PATH, "rt", encoding="utf-8") as file:
        file.readline()
        return list(json.loads(file.readline()))


def scenario_of(check_id: str) -> tuple[str, str, str] | None:
    """The model, mode and precision of a check of recorded calls."""
    match = re.fullmatch(rf"{RECORDED}\[(\w+)-(\w+)-(\w+)\]", check_id) if check_id.startswith(RECORDED) else None
    return (match[1], match[2], match[3]) if match else None


def map_entry(check_id: str) -> tuple[str, str] | None:
    """The row and the column of the operator map in which a check counts."""
    if case := case_of(check_id):
        return case.operator, case.dtype or INVALID
    family = re.fullmatch(rf"{AREA}::test_(?:pairs|triples)\[(.+)\]", check_id)
    return (family[1], COMBINED) if family else None


def support(check: CheckRecord) -> Support:
    if check.outcome == "pass":
        placement = check.measured.get("placement")
        return "device" if placement == "device" else "fallback" if placement == "fallback" else "unknown"
    if check.outcome in ("crash", "timeout"):
        return "fatal"
    return "wrong" if check.outcome == "fail" else "unsupported" if check.outcome == "unsupported" else "untested"


def support_map(checks: Iterable[CheckRecord]) -> dict[tuple[str, str], Support]:
    """For each operator and dtype, the worst of its forms. One that was skipped counts only if all were."""
    worst: dict[tuple[str, str], Support] = {}
    skipped: dict[tuple[str, str], Support] = {}
    for check in checks:
        if check.area == AREA and (key := map_entry(check.id)):
            table = skipped if check.outcome == "skip" else worst
            table[key] = min(table.get(key, "device"), support(check), key=SUPPORT.index)
    return skipped | worst
