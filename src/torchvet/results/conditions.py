"""The conditions under which an entry of a baseline holds."""

from __future__ import annotations

import platform
import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from glob import escape
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from pydantic import BaseModel, ConfigDict, field_validator, model_validator

from torchvet.errors import TorchvetError
from torchvet.results.records import BackendRecord
from torchvet.results.vocabulary import CONDITIONS

_SYSTEMS = {"linux": "linux", "windows": "windows", "macos": "macos", "darwin": "macos"}
_NUMBER = re.compile(r"\d+(?:\.\d+)*")
_COMPARISONS = ("<", ">", "=", "!", "~")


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
