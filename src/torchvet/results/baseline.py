"""Baselines: the outcome that each check is expected to have on a backend, under which conditions, and why."""

from __future__ import annotations

import json
import platform
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from glob import escape
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from torchvet.errors import TorchvetError, clipped
from torchvet.results.privacy import nameless
from torchvet.results.records import BackendRecord, CheckRecord
from torchvet.results.text import first_problem
from torchvet.results.text_files import read_text
from torchvet.results.vocabulary import CONDITIONS, WENT_WRONG, Outcome, Standing
from torchvet.results.writer import replace_file

_SYSTEMS = {"linux": "linux", "windows": "windows", "macos": "macos", "darwin": "macos"}
_NUMBER = re.compile(r"\d+(?:\.\d+)*")
_COMPARISONS = ("<", ">", "=", "!", "~")
FORMAT = 2
# `error` and `notrun` say nothing about a backend, so they cannot be expected of it.
Expectable = Literal["pass", "fail", "unsupported", "crash", "timeout", "skip"]
_EXPECTABLE: tuple[Expectable, ...] = get_args(Expectable)


class Setting(NamedTuple):
    """Where a check ran. What is unknown is empty, and meets no condition."""

    torch: str
    os: str
    driver: str
    device: str

    @classmethod
    def here(cls, backend: BackendRecord) -> Setting:
        system = (backend.os or platform.system()).partition(" ")[0].lower()
        versions = backend.versions
        return cls(
            versions.get("torch", ""), _SYSTEMS.get(system, ""), versions.get("driver", ""), backend.device_name or ""
        )

    def pinned(self, names: Collection[str]) -> dict[str, str]:
        """Conditions that these facts meet. torch's holds for its patch releases too."""
        if unknown := [name for name in names if not getattr(self, name)]:
            raise TorchvetError(f"a baseline cannot be updated for the {unknown[0]} here, which is not known")
        series = ".".join(_release(self.torch).split(".")[:2])
        pins = {"torch": f"=={series}.*", "os": self.os, "driver": escape(self.driver), "device": escape(self.device)}
        return {name: pins[name] for name in names}


class Conditions(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    torch: str | None = None
    os: str | None = None
    driver: str | None = None
    device: str | None = None

    @field_validator("torch", "driver")
    @classmethod
    def _is_a_range_or_a_pattern(cls, text: str | None) -> str | None:
        if text and text.lstrip().startswith(_COMPARISONS):
            try:
                SpecifierSet(text)
            except InvalidSpecifier:
                raise ValueError(f"{text!r} is not a range of versions, such as '>=2.4,<2.6'") from None
        return text

    @field_validator("torch")
    @classmethod
    def _is_a_range(cls, text: str | None) -> str | None:
        if text is not None and not text.lstrip().startswith(_COMPARISONS):
            raise ValueError(f"{text!r} needs a comparison, as in '==2.4.*' or '<2.6'")
        return text

    @field_validator("os")
    @classmethod
    def _is_a_system(cls, text: str | None) -> str | None:
        if text is not None and text.lower() not in _SYSTEMS:
            raise ValueError(f"{text!r} is not linux, windows or macos")
        return text

    @model_validator(mode="after")
    def _names_a_condition(self) -> Conditions:
        if not self.named():
            raise ValueError(f"it needs one of {', '.join(CONDITIONS)}")
        return self

    def named(self) -> dict[str, str]:
        return {name: wanted for name in CONDITIONS if (wanted := getattr(self, name))}

    def hold(self, setting: Setting) -> bool:
        return all(_holds(name, wanted, getattr(setting, name)) for name, wanted in self.named().items())


def _holds(name: str, wanted: str, found: str) -> bool:
    if name == "os":
        return _SYSTEMS[wanted.lower()] == found
    if name != "device" and wanted.lstrip().startswith(_COMPARISONS):
        number = _release(found) if name == "torch" else _driver_number(found)
        return bool(number) and number in SpecifierSet(wanted)
    return bool(found) and fnmatchcase(found.lower(), wanted.lower())


def _release(version: str) -> str:
    """A nightly or a vendor's build, such as 2.6.0a0+git1, counts as its release."""
    return match[0] if (match := _NUMBER.search(version)) else ""


def _driver_number(driver: str) -> str:
    """The number after the word "driver", as in "Vulkan 1.3, driver 25.0.7"; without that word, the first."""
    return _release(driver.lower().rpartition("driver")[2])


class Expectation(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    outcomes: list[Expectable] = Field(min_length=1)
    # A person's words, which no update changes.
    reason: str = ""
    # The first line of the message, noted by an update where there is no reason.
    seen: str = ""
    # The fingerprints of what goes wrong in the check. Without any, only the outcome is compared.
    defects: list[str] = []

    @property
    def explanation(self) -> str:
        return self.reason or self.seen


class Variant(Expectation, Conditions):
    """What is expected instead, where its conditions hold."""


class Entry(Expectation):
    when: list[Variant] = []

    def under(self, setting: Setting) -> Expectation:
        return next((variant for variant in self.when if variant.hold(setting)), self)


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    format: Literal[1, 2] = 2
    backends: dict[str, dict[str, Entry]] = {}

    @classmethod
    def read(cls, path: Path) -> Baseline:
        try:
            fields = json.loads(read_text(path, "baseline"), object_pairs_hook=_without_repeats)
        except (ValueError, RecursionError) as error:
            raise TorchvetError(f"baseline {path} is not valid JSON: {error}") from error
        if not isinstance(fields, dict) or not {"format", "backends"} <= fields.keys():
            raise TorchvetError(f"{path} is not a torchvet baseline: it needs 'format' and 'backends'")
        if isinstance(fields["format"], int) and fields["format"] > FORMAT:
            raise TorchvetError(f"baseline {path} has format {fields['format']}; this torchvet reads up to {FORMAT}")
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise TorchvetError(f"baseline {path} is damaged: {first_problem(error)}") from error

    def write(self, path: Path) -> None:
        """One check a line, sorted, so that a change reads well in a diff."""
        sections = []
        for backend, expectations in sorted(self.backends.items()):
            lines = [
                f"      {_json(check)}: {_json(expectation.model_dump(exclude_defaults=True))}"
                for check, expectation in sorted(expectations.items())
            ]
            sections.append(f"    {_json(backend)}: {{\n" + ",\n".join(lines) + "\n    }")
        body = ",\n".join(sections)
        # Without defects, an earlier release can still read it.
        every = (
            one for entries in self.backends.values() for entry in entries.values() for one in (entry, *entry.when)
        )
        version = FORMAT if any(one.defects for one in every) else 1
        replace_file(path, f'{{\n  "format": {version},\n  "backends": {{\n{body}\n  }}\n}}\n')

    def section(self, backend: BackendRecord) -> dict[str, Entry] | None:
        """A section for `dml:1` comes before one for `dml`."""
        names = (f"{backend.adapter}:{backend.device_index}", backend.adapter)
        return next((self.backends[name] for name in names if name in self.backends), None)

    def expectations(self, backend: BackendRecord) -> dict[str, Expectation] | None:
        """What holds for this device, on this system."""
        section, setting = self.section(backend), Setting.here(backend)
        return None if section is None else {check: entry.under(setting) for check, entry in section.items()}

    def update(
        self,
        backend: BackendRecord,
        checks: Iterable[CheckRecord],
        existing: Collection[str] | None,
        only_for: Collection[str] = (),
    ) -> list[str]:
        """Expect these outcomes from now on. Checks that are not among the `existing` ones are dropped.

        With `only_for`, a change holds only under those conditions as they are here. Returns the checks whose
        outcome changed under a reason, which was kept.
        """
        setting = Setting.here(backend)
        pins = setting.pinned(only_for)
        indexed = f"{backend.adapter}:{backend.device_index}"
        name = indexed if indexed in self.backends else backend.backend
        entries = {
            check: entry.model_copy(deep=True)  # it may be borrowed from the section of all the backend's devices
            for check, entry in (self.section(backend) or {}).items()
            if existing is None or check in existing
        }
        to_review = []
        for check in checks:
            if check.outcome not in _EXPECTABLE:
                continue
            outcomes = [outcome for outcome in _EXPECTABLE if outcome in (check.outcome, *check.attempts)]
            seen = "" if check.outcome == "pass" else clipped(nameless(check.message.partition("\n")[0]))
            defects = list(check.fingerprints)
            is_pinned_defect = pins and check.outcome in WENT_WRONG
            first = (
                Entry(outcomes=["pass"]) if is_pinned_defect else Entry(outcomes=outcomes, seen=seen, defects=defects)
            )
            entry = entries.setdefault(check.id, first)
            expected = entry.under(setting)
            is_allowed = set(outcomes) <= set(expected.outcomes)
            has_more = bool(added_fingerprints(expected.defects, defects))
            if pins and not (isinstance(expected, Variant) and pins.items() <= expected.named().items()):
                if has_more or not is_allowed:
                    entry.when.insert(0, Variant(outcomes=outcomes, seen=seen, defects=defects, **pins))
                continue
            # A check that may have several outcomes keeps the defects of the others.
            known, expected.defects = (
                expected.defects,
                sorted({*defects, *expected.defects * (is_allowed and len(expected.outcomes) > 1)}),
            )
            expected.seen = seen if expected.seen and seen and known != expected.defects else expected.seen
            if is_allowed:
                to_review += [check.id] * bool(has_more and expected.reason)
                continue
            expected.outcomes, expected.seen = outcomes, "" if expected.reason else seen
            if expected.reason:
                to_review.append(check.id)
        self.backends[name] = entries
        return to_review


def added_fingerprints(known: Collection[str], found: Collection[str]) -> list[str]:
    """Earlier releases stored none, and then nothing can be told."""
    return fingerprints_not_in(known, found) if known else []


def fingerprints_not_in(known: Collection[str], found: Collection[str]) -> list[str]:
    """A refusal and an error of one call count as one, since DirectML's text for it changes from run to run."""

    def plain(mark: str) -> str:
        return re.sub(r"^missing:", "raises:", mark)

    same = set(map(plain, known))
    return sorted({one for one in found if plain(one) not in same})


def standing(
    expected: Expectation | None,
    outcome: Outcome,
    attempts: Collection[Outcome] = (),
    fingerprints: Collection[str] = (),
) -> Standing:
    if len(set(attempts)) > 1 and not (expected and set(attempts) <= set(expected.outcomes)):
        return "flaky"
    if expected is None:
        return "new"
    if outcome in expected.outcomes:
        return "regressed" if added_fingerprints(expected.defects, fingerprints) else "expected"
    return "improved" if outcome == "pass" else "regressed"


def differs(status: Standing, outcome: Outcome) -> bool:
    """Whether the result fails the run. A check that the baseline does not know is judged as without one."""
    return outcome in WENT_WRONG or outcome == "notrun" if status == "new" else status != "expected"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields: dict[str, object] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"{key!r} stands twice")
        fields[key] = value
    return fields
