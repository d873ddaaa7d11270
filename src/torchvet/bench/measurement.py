"""In the parent: one backend's ladders, measured in several fresh processes.

The first process checks each answer and finds how far to climb. The others time the same rungs again.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from torchvet.analysis.speedup import PROCESSES
from torchvet.backend.registry import Spec
from torchvet.bench.plan import BUILT_IN, Ladder, Plan, TimeRung
from torchvet.bench.size_sweep import Rung, Sweep, record_of
from torchvet.results.records import BackendRecord, BenchRecord
from torchvet.worker.limits import Limits
from torchvet.worker.link import Message
from torchvet.worker.supervisor import Died
from torchvet.worker.worker import Worker, WorkerLost, explain

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_DEFECTS = ("wrong", "crash", "timeout")

# Told of each rung as it begins, and of the number of the process.
Progress = Callable[[Rung, int], None]


class BenchRunner:
    """A lane on this machine. Unless the device is `known`, it is probed now, and a bad adapter or index raises."""

    node_id = None

    def __init__(self, spec: Spec, limits: Limits, known: BackendRecord | None = None) -> None:
        request = {"times_loading": True, "user_chose_threads": any(name in os.environ for name in _THREAD_VARIABLES)}
        self._worker = Worker(spec, limits, "torchvet.bench.worker_main:serve", **request)
        self.spec, self.record = spec, known or self._worker.probe().record
        self._worker.record, self.place = self.record, self.record.backend

    def measure(
        self, ladders: Sequence[Ladder], plan: Plan, progress: Progress = lambda rung, process: None
    ) -> Iterator[BenchRecord]:
        """Each rung's record, as soon as its last process has timed it."""
        sweeps, written = [Sweep(ladder) for ladder in ladders], set()
        try:
            self._scout(sweeps, plan, progress)
            for process in range(2, PROCESSES + 1):
                self.close()
                for sweep, rung in [(one, rung) for one in sweeps for rung in one.rungs]:
                    if not rung.failure:
                        progress(rung, process)
                        self._time(rung)
                    if process == PROCESSES:
                        written.add(id(rung))
                        yield record_of(self.record, rung, sweep, sweeps[0])
            self.close()
        except KeyboardInterrupt:  # times from too few processes give no interval, but a failure stands
            for sweep in sweeps:
                failed = (rung for rung in sweep.rungs if rung.failure and id(rung) not in written)
                yield from (record_of(self.record, rung, sweep, sweeps[0]) for rung in failed)
            raise
        finally:
            self._worker.kill()

    def close(self) -> None:
        self._worker.close()

    def _scout(self, sweeps: Sequence[Sweep], plan: Plan, progress: Progress) -> None:
        """The cheapest rung comes next, so that the ladders share the budget. A first rung is never left out."""
        began = time.monotonic()
        while rising := [sweep for sweep in sweeps if not sweep.stopped]:
            sweep = min(rising, key=Sweep.seconds_for_next)
            if sweep.rungs and plan.budget:
                repeat = self._worker.start_seconds + sum(
                    rung.seconds_to_repeat for one in sweeps for rung in one.rungs
                )
                promised = time.monotonic() - began + (PROCESSES - 1) * repeat
                # Checking the answer costs about half as much again as timing it.
                if promised + (PROCESSES + 0.5) * sweep.seconds_for_next() > plan.budget:
                    sweep.stopped = "budget"
                    continue
            rung = sweep.next_rung()
            progress(rung, 1)
            self._time(rung)
            sweep.judge(stops_when_decisive=plan.stops_when_decisive)

    def _time(self, rung: Rung) -> None:
        """Add a sample to the rung, or its failure."""
        answer = self._ask(rung)
        if "failure" not in answer:
            rung.samples.append(answer)
            return
        rung.failure = answer
        # An error in the user's own workload may be the workload's.
        defects = (*_DEFECTS, "error") if rung.ladder.workload in BUILT_IN else _DEFECTS
        if answer["failure"] in defects and not self._worker.lost:
            again = self._worker.confirm(partial(self._ask, rung))
            answer["reproduced"] = bool(self._worker.lost) or again.get("failure") in defects
        self._worker.kill()  # the device may be in any state

    def _ask(self, rung: Rung) -> Message:
        known = rung.samples[0] if rung.samples else {}
        state = {"on_device": True, "work": known.get("work"), "needs": known.get("work", {}).get("memory")}
        is_first = rung.size == rung.ladder.sizes[0]
        request = TimeRung(*rung.ladder[:3], rung.size, is_first, known.get("cpu_dtype"), self.record.total_memory)
        try:
            # A first step may compile kernels for minutes.
            is_cold = is_first or self._worker.child is None
            self._worker.running()
            began = time.monotonic()
            answer = self._worker.ask(request, cold=is_cold, news=state.update)
        except Died as death:
            failure = death.outcome if state["on_device"] else "memory" if death.over_memory_cap else "workload"
            where = "" if state["on_device"] else " on the CPU"
            failure = failure if self._worker.is_defect(death, state["needs"]) else "memory"
            return {"failure": failure, "message": f"{death.outcome}{where}: {explain(death)}", "work": state["work"]}
        except WorkerLost as loss:
            return {"failure": "error", "message": str(loss)}
        rung.seconds = rung.seconds or time.monotonic() - began
        return answer
