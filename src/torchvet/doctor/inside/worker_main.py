"""The phases of a job, each run when the parent asks for it."""

from __future__ import annotations

import copy
import gc
import time
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchvet.backend.contract import Backend
from torchvet.backend.registry import Spec
from torchvet.calls.call import Call
from torchvet.calls.signature import kind_of
from torchvet.doctor.blackbox import Blackbox
from torchvet.doctor.inside.growth import Census, name_of, named_objects, watch_growth
from torchvet.doctor.inside.job import Job, Stream, load_job
from torchvet.doctor.inside.sites import Sites
from torchvet.doctor.inside.tracer import JobTracer, OperatorNotes, Rescue, scripts
from torchvet.doctor.job_process import RunPhase, error_message
from torchvet.errors import TorchvetError, is_refusal, one_line
from torchvet.memory.gauges import computing_gauges, loading_gauges
from torchvet.oracle.judge import Mismatch
from torchvet.testing.fallbacks import seen_by_profiler
from torchvet.worker.link import Link, Message, tick
from torchvet.workloads.batches import tensors_in
from torchvet.workloads.loader import blamed
from torchvet.workloads.reference import StepReference
from torchvet.workloads.step import Place, StepRunner
from torchvet.workloads.workload import initialise

_SHORTEST_TIMING = 0.05
_MOST_LATER_BATCHES = 8


def serve(link: Link, backend: Backend, request: Message) -> None:
    worker = _Worker(link, backend, request)

    def run(phase: RunPhase) -> Message:
        try:
            return {"done": getattr(worker, phase.order.pop("do"))(**phase.order)}
        except (Exception, SystemExit) as error:
            return {"error": error_message(error) | {"as_bad_input": str(blamed(request["name"], "it", error))}}

    link.serve({RunPhase: run})


class _Worker:
    job: Job

    def __init__(self, link: Link, backend: Backend, request: Message) -> None:
        self._link, self._backend, self._request = link, backend, request
        self._blackbox = Blackbox(Path(request["blackbox"]))
        self._noting: AbstractContextManager[object] = OperatorNotes(backend.device(backend.index), self._blackbox)
        self._streams: dict[bool, Stream] = {}
        # By whether they are for training.
        self._first_batches: dict[bool, Any] = {}
        self._fallbacks: list[str] = []
        # The first wrong call of each operator.
        self._divergences: dict[str, Call] = {}
        # Batches that are unlike all before them, each with whether it is for training.
        self._later_batches: list[tuple[bool, Any]] = []
        self._kinds: set[Hashable] = set()
        # Under a function mode some layers take another path, so it is used only where it must be.
        self._needs_rescue = False
        self._trains = request["mode"] == "training"
        self._activity = self._step_label = ""
        # Whether the model has taken a step since it was last told of an epoch's end.
        self._has_stepped = {True: False, False: False}

    def load(self) -> Message:
        self._backend.manual_seed(0)
        self.job = load_job(self._request["name"])
        data = {training: self._data(training) for training in (True, False)}
        return {
            "phases": [training for training, source in data.items() if source is not None],
            "loaded": [training for training, source in data.items() if not isinstance(source, list | tuple | None)],
        }

    def first_batch(self, training: bool) -> Message:
        data = self._data(training)
        self._streams[training] = Stream(data, self._field(training), partial(self._end_epoch, training))
        batch = self._first_batches[training] = self._next_batch(training)
        self._is_of_a_new_kind(batch, training)
        return {
            "data": self._field(training),
            "bytes": sum(one.numel() * one.element_size() for one in tensors_in(batch)),
            "workers": getattr(data, "num_workers", 0),
            "prefetch": getattr(data, "prefetch_factor", 0) or 0,
        }

    def first_step(self, training: bool) -> Message:
        """Watched for fallbacks, since some backends announce each only once."""
        self._runner  # noqa: B018
        watch = self._backend.fallback_watch()
        is_unwatchable = False
        with watch() if watch else nullcontext([]) as announced:
            try:
                self._step(self._first_batches[training], training)
            except Exception:
                if not self._fails_only_if_watched(training):
                    raise
                self._noting, is_unwatchable = nullcontext(), True
                torch.compiler.reset()
        self._fallbacks += announced
        return {"is_unwatchable": is_unwatchable}

    def compare(self, later: bool) -> Message:
        """With a new copy of the model, whose weights no wrong step has touched."""
        if not (batches := self._later_batches if later else list(self._first_batches.items())):
            return {}
        runner, sites = self._new_runner(), Sites()
        sites.add(runner.model)

        def announce(operator: str) -> str:
            self._blackbox.note_operator(operator)
            return self._activity

        tracer = JobTracer(self._backend, sites, partial(self._name_of, runner), announce)
        tracer.judges_every_call, error = not later, ""
        try:
            for training, batch in batches:
                with tracer, Rescue(tracer) if self._needs_rescue else nullcontext():
                    self._take_step(runner, copy.deepcopy(batch), training)
        except Exception as raised:
            if is_refusal(raised) and not self._needs_rescue:
                self._needs_rescue = True
                return self.compare(later)
            error = one_line(raised)
        self._divergences = {operator: call for operator, (call, _) in tracer.found.items()}
        return tracer.comparison() | {"error": error}

    def compare_whole(self) -> Message:
        """For what no single operator shows, such as a gradient that is never computed."""
        workload, batch = self.job.workload, self._first_batches[True]
        self._make_room()
        try:
            reference = StepReference(workload, batch, training=self._trains)
            reference.judge_step(self._backend, self._place())
        except Mismatch as mismatch:
            return {"wrong": str(mismatch)}
        except TorchvetError as error:
            return {"unjudged": str(error)}
        return {}

    def reproduce(self) -> Message:
        for operator, call in self._divergences.items():
            for script in scripts(self._backend, Spec(**self._request["spec"]), call):
                self._link.send({"scripts": {operator: script}})
        return {}

    def fallbacks(self) -> Message:
        """The calls and seconds of each, in one step of each kind."""

        def steps() -> None:
            for training, batch in self._first_batches.items():
                self._take_step(self._runner, batch, training)

        has_signal = self._backend.fallback_watch() is not None
        names = list(dict.fromkeys(self._fallbacks)) if has_signal else seen_by_profiler(steps)
        costs, seconds = {name: [0, 0.0] for name in names}, 0.0
        if names:
            with torch.autograd.profiler.profile() as profile:
                began = time.perf_counter()
                steps()
                seconds = time.perf_counter() - began
            by_operator = {name.partition(".")[0]: cost for name, cost in costs.items()}
            for event in profile.function_events:
                if event.name in by_operator and not any(one.name in by_operator for one in _callers(event)):
                    by_operator[event.name][0] += 1
                    by_operator[event.name][1] += event.cpu_time_total / 1e6
        return {"has_signal": has_signal, "costs": costs, "seconds": seconds}

    def loop(self, training: bool, loading: bool, steps: int) -> Message:
        is_new = "_runner" not in vars(self)
        done, runner, not_finite = 0, self._runner, list[int]()
        if is_new:  # after the comparison; a first step belongs to the start, and is no stall
            self._step(self._first_batches[True], training=True)

        def step() -> None:
            nonlocal done
            done += 1
            self._step_label = f" of step {done}"
            batch = self._next_batch(training)
            if not loading and self._is_of_a_new_kind(batch, training):
                self._later_batches.append((training, batch))
                if len(self._later_batches) > _MOST_LATER_BATCHES:  # long sums go wrong sooner than short ones
                    sizes = [sum(one.numel() for one in tensors_in(kept)) for _, kept in self._later_batches]
                    del self._later_batches[sorted(range(len(sizes)), key=sizes.__getitem__)[1]]
            if not loading and not self._step(batch, training) and training:
                not_finite.append(done)
            tick()

        def census() -> Census:
            return Census(self._named_objects(runner))

        other = self._streams.get(not training)
        gauges = loading_gauges(other.workers if other else set()) if loading else computing_gauges(self._backend)
        growth = watch_growth(step, gauges, census, steps)
        self._step_label = ""
        return growth | {
            "not_finite": not_finite[:1],
            "longest_list": census().longest_list((f"{self._field(training)}.dataset",)) if loading else None,
        }

    def time(self) -> Message:
        """Training steps with nothing in their way."""
        self._blackbox.note_operator("")
        began, steps = time.perf_counter(), 0
        while not steps or time.perf_counter() - began < _SHORTEST_TIMING:
            self._take_step(self._runner, self._first_batches[True], True)
            steps += 1
            tick()
        return {"seconds": (time.perf_counter() - began) / steps}

    @cached_property
    def _runner(self) -> StepRunner:
        return self._new_runner()

    def _new_runner(self) -> StepRunner:
        self._make_room()
        initialise(self.job.workload, self._first_batches[True])
        self._announce("moving the model")
        runner = StepRunner.of(self.job.workload, self._place(), training=self._trains)
        runner.on_phase = self._announce
        return runner

    def _place(self) -> Place:
        return Place.of(self._backend, self._request["precision"])

    def _take_step(self, runner: StepRunner, batch: Any, training: bool) -> list[Tensor]:
        training &= self._trains
        if runner.model.training != training:
            runner.model.train(training)
        return runner.step(batch, None if training else self.job.validate)

    def _make_room(self) -> None:
        """A large model fits the device only once."""
        vars(self).pop("_runner", None)
        gc.collect()

    def _data(self, training: bool) -> Any:
        return getattr(self.job.workload, self._field(training)) if training or self._trains else None

    def _field(self, training: bool) -> str:
        """In mode inference there is one phase. It has the place of training, and the data of validation if any."""
        return "train_data" if training and (self._trains or self.job.workload.val_data is None) else "val_data"

    def _is_of_a_new_kind(self, batch: Any, training: bool) -> bool:
        count = len(self._kinds)
        self._kinds.add((training, kind_of(list(tensors_in(batch)))))
        return len(self._kinds) > count

    def _announce(self, activity: str) -> None:
        self._activity = activity
        self._blackbox.note_activity(activity + self._step_label)

    def _next_batch(self, training: bool) -> Any:
        self._announce(f"waiting for {self._field(training)}")
        return next(self._streams[training])

    def _step(self, batch: Any, training: bool) -> bool:
        """Returns whether a training step's loss is finite."""
        with self._noting:
            outputs = self._take_step(self._runner, batch, training)
        self._has_stepped[training] = True
        return training and (not self._trains or bool(outputs[0].cpu().isfinite().all()))

    def _fails_only_if_watched(self, training: bool) -> bool:
        """Whether the step fails under our dispatch mode and works without it, which is no one's defect."""

        def fails(watcher: AbstractContextManager[object]) -> bool:
            torch.compiler.reset()  # it remembers what it could not compile under a dispatch mode
            with suppress(Exception), watcher:
                self._take_step(self._runner, self._first_batches[training], training)
                return False
            return True

        activity = self._activity
        try:
            return not fails(nullcontext()) and fails(self._noting)
        finally:
            self._announce(activity)

    def _end_epoch(self, training: bool) -> None:
        if self._has_stepped[training]:
            self._has_stepped[training] = False
            self.job.end_epoch(self._runner.model, training and self._trains)

    def _named_objects(self, runner: StepRunner) -> Iterator[tuple[str, Any]]:
        module, workload = self.job.module, self.job.workload
        roots = {"model": runner.model, "batch": runner.batch, "loss": workload.loss}
        roots |= {"train_data": workload.train_data, "val_data": workload.val_data}
        for name, value in vars(module).items():
            if not name.startswith("__"):
                roots[f"{module.__name__}.{name}" if name in roots else name] = value
        return named_objects(roots, module.__name__)

    def _name_of(self, runner: StepRunner, tensor: Tensor) -> str:
        return name_of(tensor, self._named_objects(runner))


def _callers(event: Any) -> Iterator[Any]:
    while event := event.cpu_parent:
        yield event
