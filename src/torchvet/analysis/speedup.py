"""From paired times to a speed-up, its interval and a verdict."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Literal, NamedTuple

from torchvet.results.vocabulary import MARGIN

PROCESSES = 3
# In each process.
ROUNDS = 4
# A speed-up that grows by this factor from one size to the next has not levelled off.
_STILL_GAINING = 1.2


class Speedup(NamedTuple):
    estimate: float
    low: float
    high: float

    @classmethod
    def of(cls, cpu_times: Sequence[float], device_times: Sequence[float]) -> Speedup:
        """Rounds are paired, so that a busy spell of the machine weighs on both sides.

        The rounds of one process alone give a first impression, which is good only for planning.
        """
        ratios = [math.log(cpu / device) for cpu, device in zip(cpu_times, device_times, strict=True)]
        if len(ratios) == ROUNDS:
            spread = _half_width(ratios, 0.95)
        else:
            by_process = [fmean(ratios[start : start + ROUNDS]) for start in range(0, len(ratios), ROUNDS)]
            # A bench gives dozens of verdicts, so 95% alone would not do.
            spread = max(_half_width(by_process, 0.95), _half_width(ratios, 0.999))
        middle = fmean(ratios)
        return cls(math.exp(middle), math.exp(middle - spread), math.exp(middle + spread))

    @property
    def verdict(self) -> Literal["faster", "slower", "inconclusive"]:
        if self.low > MARGIN:
            return "faster"
        return "slower" if self.high < 1 / MARGIN else "inconclusive"


def _half_width(samples: Sequence[float], confidence: float) -> float:
    from scipy.special import stdtrit  # the quantile of Student's t; `scipy.stats` takes four times as long to import

    return float(stdtrit(len(samples) - 1, (1 + confidence) / 2)) * stdev(samples) / math.sqrt(len(samples))


def never_catches_up(cpu_steps: Sequence[float], device_steps: Sequence[float]) -> bool:
    """From two sizes: whether the device pays more for added work than the CPU, and so loses at every size.

    While launching still fills its time, a GPU is slower too; but then its time hardly grows. And when the data
    outgrows the CPU's caches, a device that is gaining may still win, though the gap in time has grown.
    """
    (cpu_before, cpu), (device_before, device) = cpu_steps, device_steps
    both_are_busy = device > 2 * device_before and cpu > 2 * cpu_before
    gain = (cpu / cpu_before) / (device / device_before)
    return both_are_busy and gain < _STILL_GAINING and device - device_before > MARGIN * (cpu - cpu_before)
