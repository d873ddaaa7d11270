"""The rules file. docs/formats.md describes it."""

import json
from pathlib import Path
from typing import NamedTuple

from torchvet.errors import TorchvetError
from torchvet.results.text import read_text
from torchvet.results.vocabulary import Mode, Precision
from torchvet.results.work import Family
from torchvet.selection.schema import parse

FORMAT = 1


class Point(NamedTuple):
    size: int
    work: float
    speedup: float


class Rule(NamedTuple):
    """What one ladder showed. Bounds are in work per operator; between winning and losing nothing is known."""

    mode: Mode
    precision: Precision
    workload: str
    family: Family
    wins_from: float | None = None
    wins_up_to: float | None = None
    loses_up_to: float | None = None
    loses_from: float | None = None
    # The estimated bytes of a step that ran out of memory.
    too_large: int | None = None
    # A reproduced defect that touches only this family.
    defect: str = ""
    measured: list[Point] = []  # noqa: RUF012

    def wins(self, work: float) -> bool:
        return self.wins_from is not None and self.wins_from <= work <= (self.wins_up_to or work)

    def loses(self, work: float) -> bool:
        return work <= (self.loses_up_to or 0) or (self.loses_from is not None and work >= self.loses_from)


class DeviceRules(NamedTuple):
    backend: str
    device_index: int
    # The fingerprint: the rules hold only while these three are the same.
    machine: str
    name: str
    versions: dict[str, str]
    # The tiers that it earned.
    tiers: list[str]
    rules: list[Rule]
    # For each tier that a reproduced wrong answer, crash or hang blocks: what happened.
    defects: dict[str, str] = {}  # noqa: RUF012
    adapter_file: str | None = None
    simulated: bool = False
    # Such as "under Wine, in software". Timings from there say nothing about hardware, so `rules` is empty.
    emulation: str = ""


class Rules(NamedTuple):
    format: int
    devices: list[DeviceRules]


def tier_for(mode: str, precision: str) -> str:
    return "mixed-precision" if precision == "autocast" else mode


def read_rules(path: Path) -> Rules:
    try:
        fields = json.loads(read_text(path, "rules file"))
    except (ValueError, RecursionError) as error:
        raise TorchvetError(f"rules file {path} is damaged: it is not JSON ({error})") from error
    if not isinstance(fields, dict) or "format" not in fields:
        raise TorchvetError(f"{path} is not a torchvet rules file: it has no 'format'")
    if isinstance(fields["format"], int) and fields["format"] > FORMAT:
        raise TorchvetError(
            f"rules file {path} has format {fields['format']}; this torchvet reads up to {FORMAT}: upgrade it"
        )
    try:
        return parse(Rules, fields)
    except ValueError as error:
        raise TorchvetError(f"rules file {path} is damaged: {error}") from error
