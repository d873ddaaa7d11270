"""In the parent: one backend's ladders, measured in several fresh processes.

The first process checks each answer and finds how far to climb. The others time the same rungs again.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence

from torchvet.bench.climbing import Climb, Rung
from torchvet.bench.plan import Ladder, Plan
from torchvet.bench.recording import record_of
from torchvet.bench.statistics import PROCESSES
from torchvet.errors import TorchvetError
from torchvet.hosting.host import Host, explain
from torchvet.results.records import BenchRecord
from torchvet.supervisor.child import Child, Died
from torchvet.supervisor.link import Message

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_DEFECTS = ("wrong", "crash", "timeout")

# Told of each rung as it begins, and of the number of the process.
Progress = Callable[[Rung, int], None]


def measure(host: Host, ladders: Sequence[Ladder], plan: Plan, progress: Progress) -> Iterator[BenchRecord]:
    """Each rung's record, as soon as its last process has timed it. `host.record` must be available."""
    backend = host.record
    climbs = [Climb(ladder) for ladder in ladders]
    worker = _Worker(host)
    try:
        _scout(worker, climbs, plan, progress)
        for process in range(2, PROCESSES + 1):
            worker.close()
            for climb in climbs:
                for rung in climb.rungs:
                    if not rung.failure:
                        progress(rung, process)
                        worker.time(rung)
                    if process == PROCESSES:
                        yield record_of(backend, rung, climb, climbs[0])
        worker.close()
    finally:
        worker.kill()


def _scout(worker: _Worker, climbs: Sequence[Climb], plan: Plan, progress: Progress) -> None:
    """The cheapest rung comes next, so that the ladders share the budget. A first rung is never left out."""
    began = time.monotonic()
    while rising := [climb for climb in climbs if not climb.stopped]:
        climb = min(rising, key=Climb.seconds_for_next)
        if climb.rungs and plan.budget:
            repeat = worker.start_seconds + sum(rung.seconds_to_repeat for one in climbs for rung in one.rungs)
            promised = time.monotonic() - began + (PROCESSES - 1) * repeat
            # Checking the answer costs about half as much again as timing it.
            if promised + (PROCESSES + 0.5) * climb.seconds_for_next() > plan.budget:
                climb.stopped = "budget"
                continue
        rung = climb.next_rung()
        progress(rung, 1)
        worker.time(rung)
        climb.judge(stops_when_decisive=plan.stops_when_decisive)


class _Worker:
    def __init__(self, host: Host) -> None:
        self.start_seconds = 0.0
        self._host = host
        self._device = host.record.device
        self._total_memory = host.record.total_memory
        self._child: Child | None = None

    def time(self, rung: Rung) -> None:
        """Add a sample to the rung, or its failure. A defect is tried once more, in a fresh process."""
        answer = self._ask(rung)
        if "failure" not in answer:
            rung.samples.append(answer)
            return
        rung.failure = answer
        self.kill()  # the device may be in any state
        if answer["failure"] in _DEFECTS:
            answer["reproduced"] = self._ask(rung).get("failure") in _DEFECTS
            self.kill()

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def kill(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()

    def _ask(self, rung: Rung) -> Message:
        on_device = True
        try:
            is_first = self._child is None or rung.size == rung.ladder.sizes[0]
            child = self._child or self._start()
            began = time.monotonic()
            order = {
                **rung.ladder._asdict(),
                "size": rung.size,
                "check": not rung.samples,
                "cpu_dtype": rung.samples[0]["cpu_dtype"] if rung.samples else None,
                "total_memory": self._total_memory,
            }
            child.send(order, cold=is_first)  # a first step may compile kernels for minutes
            while "measured" not in (answer := child.receive()):
                on_device = answer["on_device"]
        except Died as death:
            failure = "memory" if death.over_memory_cap else death.outcome if on_device else "workload"
            where = "" if on_device else " on the CPU"
            return {"failure": failure, "message": f"{death.outcome}{where}: {explain(death)}"}
        except TorchvetError as error:  # it was there a moment ago
            return {"failure": "error", "message": str(error)}
        rung.seconds = rung.seconds or time.monotonic() - began
        return dict(answer["measured"])

    def _start(self) -> Child:
        began = time.monotonic()
        user_chose = any(name in os.environ for name in _THREAD_VARIABLES)
        self._child = self._host.start("torchvet.bench.worker:serve", times_loading=True, user_chose_threads=user_chose)
        if self._host.record.device != self._device:  # when a GPU drops out, another takes its index
            raise TorchvetError(f"the device is gone, and {self._host.record.device_name} has taken its place")
        self._child.receive()
        self.start_seconds = time.monotonic() - began
        return self._child
