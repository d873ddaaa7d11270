"""In the parent: timing each family of calls at one size after another, for the cost model."""

from __future__ import annotations

import time
from itertools import count

from torchvet.bench.plan import ListCalls, Series, TimeCall
from torchvet.results.records import TimedCall
from torchvet.worker.supervisor import Died
from torchvet.worker.worker import Worker, WorkerLost

# A side goes on to the next level, which is 16 or more times the work, if a call took less than these seconds.
_GOES_ON_BELOW = (0.3, 0.05, 0.0005, 0.0)


def time_calls(worker: Worker, precision: str, budget: float) -> list[TimedCall]:
    """A call that raises, crashes or hangs is left out with its larger sizes. It is the checks that report those."""
    timed: list[TimedCall] = []
    deadline = time.monotonic() + budget
    try:
        rising = {Series(*one): ["cpu", "device"] for one in worker.ask(ListCalls(), cold=True)["series"]}
        for level in count():
            for series, sides in list(rising.items()):
                if time.monotonic() > deadline + min(budget, sum(one.compile_seconds for one in timed)):
                    return timed
                call = _time(worker, TimeCall(series.name, series.backward, level, precision, sides))
                timed += [call] if call else []
                rising[series] = [one for one in sides if call and _goes_on(call, one, level)]
            if not (rising := {one: sides for one, sides in rising.items() if sides and level + 1 < one.levels}):
                break
    except (Died, WorkerLost):
        worker.kill()
    return timed


def _time(worker: Worker, order: TimeCall) -> TimedCall | None:
    try:
        answer = worker.ask(order, cold=worker.child is None)
    except Died:
        worker.kill()
        return None
    return TimedCall(**answer) if answer else None


def _goes_on(call: TimedCall, side: str, level: int) -> bool:
    seconds: float = getattr(call, f"{side}_seconds")
    return seconds / call.work.times < _GOES_ON_BELOW[level]
