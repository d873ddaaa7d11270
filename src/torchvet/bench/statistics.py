"""From paired times to a speed-up, its interval and a verdict."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Literal

ROUNDS = 7
# Student's t for a two-sided 95% interval over that many rounds.
_T = 2.447
# A difference of less than this factor decides nothing.
MARGIN = 1.1


@dataclass(frozen=True)
class Speedup:
    estimate: float
    low: float
    high: float

    @classmethod
    def of(cls, cpu_times: Sequence[float], device_times: Sequence[float]) -> Speedup:
        """Rounds are paired, so that a busy spell of the machine weighs on both sides."""
        ratios = [math.log(cpu / device) for cpu, device in zip(cpu_times, device_times, strict=True)]
        middle, spread = fmean(ratios), _T * stdev(ratios) / math.sqrt(len(ratios))
        return cls(math.exp(middle), math.exp(middle - spread), math.exp(middle + spread))

    @property
    def verdict(self) -> Literal["faster", "slower", "inconclusive"]:
        if self.low > MARGIN:
            return "faster"
        return "slower" if self.high < 1 / MARGIN else "inconclusive"
