"""In the parent: timing each family of calls at one size after another, for the cost model."""

from __future__ import annotations

import time
from itertools import count
from typing import Any

from torchvet.bench.plan import ListCalls, Series, TimeCall
from torchvet.results.paths import anonymous
from torchvet.results.records import TimedCall
from torchvet.results.text import printable
from torchvet.results.vocabulary import Failure
from torchvet.worker.supervisor import Died
from torchvet.worker.worker import Worker, WorkerLost

# A side goes on to the next level, which is 16 or more times the work, if a call took less than these seconds.
_GOES_ON_BELOW = (0.3, 0.05, 0.0005, 0.0)


class CallSweep:
    """A call that goes wrong is left out with its larger sizes. Only a crash or a hang is a failure of the bench."""

    def __init__(self, worker: Worker, precision: str) -> None:
        self._worker, self._precision = worker, precision
        self.timed: list[TimedCall] = []
        self._problems: dict[str, str] = {}
        self._failure: Failure | None = None

    def run(self, budget: float) -> dict[str, Any]:
        """Returns the fields of its record. Compiling may take as long again as the budget."""
        try:
            self._climb(budget)
        except (Died, WorkerLost) as error:
            self._worker.kill()
            self._problems["the rest"], self._failure = str(error), self._failure or "error"
        message = "; ".join(f"{name} ({problem})" for name, problem in self._problems.items())
        verdict = "failed" if self._failure else "inconclusive"
        return {
            "timed_calls": self.timed,
            "verdict": verdict,
            "failure": self._failure,
            "message": printable(anonymous(message)),
        }

    def _climb(self, budget: float) -> None:
        deadline = time.monotonic() + budget
        rising = {Series(*one): ["cpu", "device"] for one in self._worker.ask(ListCalls(), cold=True)["series"]}
        for level in count():
            for series, sides in list(rising.items()):
                if time.monotonic() > deadline + min(budget, sum(one.compile_seconds for one in self.timed)):
                    return
                call = self._time(TimeCall(series.name, series.backward, level, self._precision, sides))
                self.timed += [call] if call else []
                rising[series] = [one for one in sides if call and _goes_on(call, one, level)]
            if not (rising := {one: sides for one, sides in rising.items() if sides and level + 1 < one.levels}):
                return

    def _time(self, order: TimeCall) -> TimedCall | None:
        try:
            # A family's first call may compile kernels for minutes.
            answer = self._worker.ask(order, cold=not order.level or self._worker.child is None)
        except Died as death:
            self._problems[order.name] = death.outcome
            self._failure = self._failure if death.over_memory_cap else death.outcome
            return None
        if "error" not in answer:
            return TimedCall(**answer)
        self._problems[order.name] = "missing" if answer["is_refusal"] else answer["error"][:80]
        if not answer["is_refusal"]:
            self._worker.kill()  # the device may be in any state
        return None


def _goes_on(call: TimedCall, side: str, level: int) -> bool:
    seconds: float = getattr(call, f"{side}_seconds")
    return seconds / call.work.times < _GOES_ON_BELOW[level]
