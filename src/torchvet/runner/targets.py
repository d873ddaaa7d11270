"""What a run selects: parts of the suite, files of the user's own checks, and a shard."""

from __future__ import annotations

import difflib
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from torchvet.bundled import CONFORMANCE
from torchvet.errors import TorchvetError
from torchvet.results.cases import case_of
from torchvet.results.paths import from_home
from torchvet.results.vocabulary import AREAS
from torchvet.runner.messages import Check

SUITE = "conformance"


def shown_path(path: Path) -> str:
    """A check file's path in node ids: the suite's are the same wherever it is installed."""
    if path.is_relative_to(CONFORMANCE):
        return PurePath(SUITE, path.relative_to(CONFORMANCE)).as_posix()
    return PurePath(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else from_home(path)).as_posix()


class Targets:
    def __init__(self, arguments: Sequence[str]) -> None:
        self.own_paths: list[str] = []
        self.uses_suite = not arguments
        self._prefixes = [self._prefix(argument) for argument in arguments]

    def _prefix(self, argument: str) -> str:
        head, separator, rest = argument.partition("::")
        path = Path(head).expanduser().resolve()
        if separator and head in AREAS:
            shown = head
        elif path == CONFORMANCE.parent:
            shown = SUITE
        elif path.is_relative_to(CONFORMANCE):
            shown = shown_path(path)
        elif path.exists():
            self.own_paths.append(str(path))
            return shown_path(path) + separator + rest
        elif PurePath(head).parts[:1] == (SUITE,):  # a node id, used away from the checkout
            shown = PurePath(os.path.normpath(head)).as_posix()
        else:
            raise TorchvetError(f"{argument} is neither a file or folder nor the id of a check")
        self.uses_suite = True
        return shown + separator + rest

    def selects(self, check: Check, nodeid: str) -> bool:
        return not self._prefixes or any(_matches(prefix, check, nodeid) for prefix in self._prefixes)

    def reaches_into(self, template: Check) -> bool:
        """Whether any case of the template may be selected."""
        cases = (f"{template.id}[", f"{template.nodeid}[")
        return self.selects(template, template.nodeid) or any(prefix.startswith(cases) for prefix in self._prefixes)

    def names(self, check: Check, nodeid: str) -> bool:
        """Whether the check was asked for by name, and so runs whatever its level."""
        return any("::" in prefix and _matches(prefix, check, nodeid) for prefix in self._prefixes)

    def require_matches(self, checks: Sequence[tuple[Check, str]]) -> None:
        for prefix in self._prefixes:
            if not any(_matches(prefix, check, nodeid) for check, nodeid in checks):
                near = difflib.get_close_matches(prefix, {check.id for check, _ in checks}, n=1)
                raise TorchvetError(f"no check matches {prefix}" + (f". Did you mean {near[0]}?" if near else ""))


def _matches(prefix: str, check: Check, nodeid: str) -> bool:
    parts = (f"{prefix}/", f"{prefix}::", f"{prefix}[")
    return prefix == "." or any(name == prefix or name.startswith(parts) for name in (check.id, check.nodeid, nodeid))


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Shard:
        match = re.fullmatch(r"\s*([0-9]{1,6})/([0-9]{1,6})\s*", text)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise TorchvetError(f"{text!r} is not a shard; write I/N with I from 1 to N, such as 2/4")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def holds(self, check: Check) -> bool:
        """By the id alone, so that jobs agree whatever else they select. An operator's cases stay together."""
        case = case_of(check.id)
        return zlib.crc32((case.operator if case else check.id).encode()) % self.count == self.index - 1
