"""In the parent: one backend's ladders, measured in several fresh processes.

The first process checks each answer and finds how far to climb. The others time the same rungs again.
"""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from torchvet.analysis.cost_fit import fit_costs
from torchvet.analysis.speedup import PROCESSES
from torchvet.backend.registry import Spec
from torchvet.bench.call_sweep import CallSweep
from torchvet.bench.plan import BUILT_IN, CountWork, Ladder, Plan, TimeRung
from torchvet.bench.size_sweep import Rung, Sweep, record_of, seconds_for_a_first_rung
from torchvet.results.records import BackendRecord, BenchRecord, TimedCall, WorkFields
from torchvet.results.vocabulary import CALLS
from torchvet.worker.limits import Limits
from torchvet.worker.link import Message
from torchvet.worker.supervisor import Died
from torchvet.worker.worker import Worker, WorkerLost, explain

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_DEFECTS = ("wrong", "crash", "timeout")
# Seconds. A device that compiles each operator for each new shape would spend the whole budget on judging them.
_MOST_TRACING = 4.0
# Of the budget.
_SHARE_OF_CALLS, _SHARE_OF_REAL_MODELS = 0.3, 0.35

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
        self._began, self._timed_calls = 0.0, list[TimedCall]()
        self._traces = True

    def measure(
        self, ladders: Sequence[Ladder], plan: Plan, progress: Progress = lambda rung, process: None
    ) -> Iterator[BenchRecord]:
        """Each rung's record, as soon as its last process has timed it."""
        sweeps, written = [Sweep(ladder) for ladder in ladders if ladder.workload != CALLS], set()
        sweeps.sort(key=lambda sweep: plan.is_default and sweep.ladder.is_real)
        self._began, self._timed_calls = time.monotonic(), []
        try:
            yield from self._time_calls([one for one in ladders if one.workload == CALLS], plan, bool(sweeps), progress)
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

    def _time_calls(
        self, ladders: Sequence[Ladder], plan: Plan, shares: bool, progress: Progress
    ) -> Iterator[BenchRecord]:
        for ladder in ladders:
            progress(Rung(ladder, None), 1)
            seconds = (plan.budget or math.inf) * (_SHARE_OF_CALLS if shares else 1) / len(ladders)
            fields = (sweep := CallSweep(self._worker, ladder.precision)).run(seconds)
            self._timed_calls += sweep.timed
            device: Message = {"backend": self.record.backend, "device": self.record.device}
            if sweep.timed or fields["message"]:
                yield BenchRecord(
                    workload=CALLS, size=1, mode=ladder.mode, precision=ladder.precision, **device, **fields
                )
        self.close()  # or the models' cold starts would find the libraries set up

    def _scout(self, sweeps: Sequence[Sweep], plan: Plan, progress: Progress) -> None:
        """By default the small models come first, and leave a share of the budget to the real ones."""
        budget = plan.budget or math.inf
        real = [one for one in sweeps if plan.is_default and one.ladder.is_real]
        small = [one for one in sweeps if one not in real]
        self._climb(small, sweeps, budget * (1 - _SHARE_OF_REAL_MODELS * bool(real)), plan, progress)
        for sweep in real:
            if self._fits(sweeps, budget, 0) and self._fits(sweeps, budget, self._seconds_for_first(sweep.ladder)):
                self._time_next(sweep, plan, progress)
            else:
                sweep.stopped = "budget"
        for sweep in small if real else ():
            sweep.stopped = None if sweep.stopped == "budget" else sweep.stopped
        self._climb(sweeps, sweeps, budget, plan, progress)

    def _climb(
        self, chosen: Sequence[Sweep], every: Sequence[Sweep], budget: float, plan: Plan, progress: Progress
    ) -> None:
        """The cheapest rung comes next, so that the ladders share the budget. A first rung is never left out."""
        while rising := [sweep for sweep in chosen if not sweep.stopped]:
            sweep = min(rising, key=Sweep.seconds_for_next)
            if sweep.rungs and not self._fits(every, budget, sweep.seconds_for_next()):
                sweep.stopped = "budget"
            else:
                self._time_next(sweep, plan, progress)

    def _fits(self, sweeps: Sequence[Sweep], budget: float, seconds: float) -> bool:
        """Whether a rung that takes `seconds` in each process does. Compiling may take as long again as the budget."""
        repeat = self._worker.start_seconds + sum(rung.seconds_to_repeat for one in sweeps for rung in one.rungs)
        promised = time.monotonic() - self._began + (PROCESSES - 1) * repeat
        compiling = sum(one.compile_seconds for one in self._timed_calls)
        compiling += PROCESSES * sum(rung.seconds_to_compile for one in sweeps for rung in one.rungs)
        # Checking the answer costs about half as much again as timing it.
        return promised + (PROCESSES + 0.5) * seconds <= budget + min(compiling, budget)

    def _seconds_for_first(self, ladder: Ladder) -> float:
        """By the cost model, since one step of a real model can take minutes on a slow device."""
        costs = fit_costs(self._timed_calls, [])
        try:
            work = WorkFields(**self._worker.ask(CountWork(ladder.workload, ladder.mode, 1), cold=True)).as_work()
        except (Died, WorkerLost):
            self._worker.kill()
            return math.inf
        if not (estimate := costs.estimate(work, ladder.precision)):
            return math.inf
        return seconds_for_a_first_rung(estimate.cpu_seconds, estimate.device_seconds, estimate.cold_start)

    def _time_next(self, sweep: Sweep, plan: Plan, progress: Progress) -> None:
        progress(rung := sweep.next_rung(), 1)
        self._time(rung)
        sweep.judge(stops_when_decisive=plan.stops_when_decisive)

    def _time(self, rung: Rung) -> None:
        """Add a sample to the rung, or its failure."""
        answer = self._ask(rung)
        if "failure" not in answer:
            rung.samples.append(answer)
            self._traces &= answer.get("tracing_seconds", 0) < _MOST_TRACING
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
        request = TimeRung(
            *rung.ladder[:3], rung.size, is_first, known.get("cpu_dtype"), self.record.total_memory, self._traces
        )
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
