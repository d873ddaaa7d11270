"""The rules file, which docs/formats.md describes, and its rules in words."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torchvet
from torchvet.errors import TorchvetError
from torchvet.results.machine import digest
from torchvet.results.text import first_problem, on_one_line
from torchvet.results.text_files import read_text
from torchvet.results.units import with_prefix
from torchvet.results.vocabulary import UNMEASURED_DEFAULTS, Family, Mode, Precision

FORMAT = 1
# A benchmark's defect begins so if the checks have found the same operators wrong.
OF_KNOWN_OPERATORS = "known operators went "


@dataclass
class Point:
    size: int
    work: float
    speedup: float


@dataclass
class Rule:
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
    measured: list[Point] = field(default_factory=list)

    def __post_init__(self) -> None:
        bounds = [self.wins_from, self.wins_up_to, self.loses_up_to, self.loses_from, self.too_large]
        if not all(
            0 <= (one or 0) < math.inf for one in (*bounds, *(x for p in self.measured for x in (p.work, p.speedup)))
        ):
            raise ValueError("its numbers must be finite and not negative")

    def wins(self, work: float) -> bool:
        return self.wins_from is not None and self.wins_from <= work <= (self.wins_up_to or work)

    def loses(self, work: float) -> bool:
        return work <= (self.loses_up_to or 0) or (self.loses_from is not None and work >= self.loses_from)


@dataclass
class DeviceRules:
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
    defects: dict[str, str] = field(default_factory=dict)
    adapter_file: str | None = None
    simulated: bool = False
    # Such as "under Wine, in software". Timings from there say nothing about hardware, so `rules` is empty.
    emulation: str = ""
    tiers_version: int = 1
    # The tiers that it earned with exceptions. They hold for a model whose calls are known to be right.
    partial_tiers: list[str] = field(default_factory=list)
    # Which calls were right and which meet a defect, as `Evidence.packed` writes that.
    evidence: str = ""
    # The cost model, as `CostModel.packed` writes it.
    costs: str = ""
    # For each tier: the defects after the one in `defects`.
    more_defects: dict[str, list[str]] = field(default_factory=dict)
    # Not stored: the sizes of workloads that were right, and the tiers that the results say nothing about.
    right_rungs: list[str] = field(default_factory=list, compare=False)
    untried_tiers: list[str] = field(default_factory=list, compare=False)

    def defects_of(self, tier: str) -> list[str]:
        return [one for one in (self.defects.get(tier), *self.more_defects.get(tier, ())) if one]

    def with_defects(self, by_tier: Mapping[str, Iterable[str]]) -> "DeviceRules":
        """One that stops every model comes first."""
        every = {tier: sorted(dict.fromkeys(own), key=is_excusable) for tier, own in by_tier.items()}
        first = {tier: own[0] for tier, own in every.items() if own}
        return replace(self, defects=first, more_defects={tier: own[1:] for tier, own in every.items() if own[1:]})

    @property
    def identity(self) -> tuple[str, str, int]:
        return self.machine, self.backend, self.device_index


@dataclass
class Rules:
    format: int
    devices: list[DeviceRules]


@contextmanager
def unpacking(rules: DeviceRules) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise TorchvetError(
            f"the rules for {rules.backend} are damaged: {error}. `torchvet run` makes them again"
        ) from error


def is_of_a_check(defect: str) -> bool:
    """A check's id has "::" in it. Any other defect is a benchmark's."""
    return "::" in defect.partition("(")[0]


def is_excusable(defect: str) -> bool:
    """Whether it leaves alone a model that is known to be right: it is a check's, or one of known operators."""
    return is_of_a_check(defect) or defect.startswith(OF_KNOWN_OPERATORS)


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
    # Importing pydantic takes ten times as long as a selection, so a file that is as `to_json` wrote it goes without.
    if fields.get("digest") == digest(torchvet.__version__, fields.get("devices")):
        return Rules(
            FORMAT, [DeviceRules(**one | {"rules": list(map(_rule, one["rules"]))}) for one in fields["devices"]]
        )
    from pydantic import TypeAdapter, ValidationError

    try:
        return TypeAdapter(Rules).validate_json(json.dumps(fields), strict=True)
    except ValidationError as error:
        raise TorchvetError(f"rules file {path} is damaged: {first_problem(error)}") from error


def to_json(rules: Rules) -> str:
    from pydantic import TypeAdapter

    fields = TypeAdapter(Rules).dump_python(
        rules, exclude_defaults=True, exclude={"devices": {"__all__": {"right_rungs", "untried_tiers"}}}
    )
    text = json.dumps(
        fields | {"digest": digest(torchvet.__version__, fields["devices"])}, indent=2, ensure_ascii=False
    )
    # A measured point on each line, in place of five.
    return re.sub(r'\{\n +("size": .*),\n +(.*),\n +(.*)\n +\}', r"{\1, \2, \3}", text) + "\n"


def _rule(fields: dict[str, Any]) -> Rule:
    fields["measured"] = [Point(**point) for point in fields.get("measured", ())]
    return Rule(**fields)


def work_in_words(work: float) -> str:
    return f"{with_prefix(work, 'FLOP')} an operator"


def describe(device: DeviceRules) -> str:
    caveat = "simulated" if device.simulated else device.emulation
    label = f" ({caveat})" if caveat else ""
    earned = f"earned the tiers {', '.join(device.tiers)}" if device.tiers else "earned no tier in these results"
    earned = "earned no tier in full" if device.partial_tiers and not device.tiers else earned
    lines = [f"{device.backend}:{device.device_index}{label}, {device.name}, {earned}."]
    if device.partial_tiers:
        lines.append(
            f'  It earned {", ".join(device.partial_tiers)} with exceptions, so "auto" needs to see the model.'
        )
    lines += [f"  {sentence}" for sentence in _details(device)]
    return "\n".join(on_one_line(line) for line in lines)


def _details(device: DeviceRules) -> Iterator[str]:
    unless = ", unless the model is predicted right" * bool(device.partial_tiers)
    for defect in dict.fromkeys(device.defects.values()):
        blocked = ", ".join(tier for tier, cause in device.defects.items() if cause == defect)
        yield f'A reproduced defect keeps "auto" from it for {blocked}{unless}: {defect}.'
    for rule in device.rules:
        yield f"{rule.workload} {rule.mode}, {rule.precision}: {_speed(rule)}."
    if device.emulation:
        yield f"It ran {device.emulation}, so its timings make no rules."
    elif device.costs:
        yield "Its single calls were timed, so a model's speed is estimated from its own calls."
    elif not device.rules:
        yield "Its speed was not measured."
    needed = {tier_for(rule.mode, rule.precision) for rule in device.rules if rule.wins_from}
    lacking = sorted(needed - {*device.tiers, *device.partial_tiers, *device.defects})
    if device.simulated:
        yield '"auto" never takes a simulated device.'
    elif lacking and device.backend not in UNMEASURED_DEFAULTS:
        yield f'"auto" takes it only with the tier {" or ".join(lacking)}: add the results of `torchvet check`.'


def _speed(rule: Rule) -> str:
    if rule.defect:
        return f"reproduced {rule.defect}"
    if not rule.measured:
        return "it did not run"
    if rule.wins_from is not None:
        winners = [point for point in rule.measured if rule.wins(point.work)] or rule.measured[-1:]
        until = f", up to size {winners[-1].size}" if rule.wins_up_to else ""
        return (
            f"faster than the CPU from size {winners[0].size} on{until} (from {work_in_words(rule.wins_from)}); "
            f"{winners[-1].speedup:g}x at size {winners[-1].size}"
        )
    last = rule.measured[-1]
    if rule.loses_from is not None:
        return f"slower than the CPU, and it will not catch up; {last.speedup:g}x at size {last.size}"
    if losers := [point for point in rule.measured if rule.loses(point.work)]:
        return f"slower than the CPU up to size {losers[-1].size}, and not known to be faster at any size"
    return f"inconclusive up to size {last.size}"
