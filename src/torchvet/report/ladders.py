"""A column's benchmarks by ladder, and where the device starts to win."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby

from torchvet.report import wording
from torchvet.results.columns import Column
from torchvet.results.records import BenchRecord


@dataclass(frozen=True)
class Ladder:
    name: str
    # The smallest first.
    rungs: list[BenchRecord]

    @property
    def speedups(self) -> list[float]:
        return [rung.speedup for rung in self.rungs if rung.speedup]

    @property
    def winning(self) -> list[BenchRecord]:
        """The `faster` rungs that no loss lies between. The first of them is the crossover."""
        wins: list[BenchRecord] = []
        for rung in reversed(self.rungs):
            if rung.verdict == "faster":
                wins.insert(0, rung)
            elif wins and rung.verdict != "inconclusive":
                break
        return wins

    @property
    def summary(self) -> str:
        sizes = [rung.size for rung in self.rungs if rung.speedup]
        if wins := self.winning:
            lost_again = any(rung.verdict == "slower" and rung.size > wins[-1].size for rung in self.rungs)
            best = wording.factor(max(rung.speedup or 0 for rung in wins))
            text = f"faster from size {wins[0].size}{f' to {wins[-1].size}' if lost_again else ''}, by up to {best}"
        elif not sizes:
            text = "never timed"
        elif all(rung.verdict == "slower" for rung in self.rungs if rung.speedup):
            text = f"slower at every size timed, up to size {sizes[-1]}"
        else:
            text = f"no clear win up to size {sizes[-1]}"
        broken = next((rung for rung in self.rungs if rung.verdict in ("wrong", "failed")), None)
        return f"{text}; {_trouble(broken)} at size {broken.size}" if broken else text


def ladders_of(column: Column) -> list[Ladder]:
    return [Ladder(name, list(rungs)) for name, rungs in groupby(column.benches.values(), key=wording.ladder)]


def _trouble(rung: BenchRecord) -> str:
    return "wrong answers" if rung.verdict == "wrong" else "out of memory" if rung.failure == "memory" else "failed"
