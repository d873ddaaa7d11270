"""Splitting a run over jobs or devices."""

from __future__ import annotations

import re
import zlib
from dataclasses import dataclass

from torchvet.errors import TorchvetError
from torchvet.plugin.messages import Check
from torchvet.results.operators import case_of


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
