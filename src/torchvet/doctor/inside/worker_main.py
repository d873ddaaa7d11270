"""The phases of a job, each run when the parent asks for it."""

from __future__ import annotations

import copy
import gc
import time
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchvet.backend.contract import Backend
from torchvet.backend.registry import Spec
from torchvet.calls.call import Call
from torchvet.doctor.inside.growth import Census, named_objects, watch_growth
from torchvet.doctor.inside.job import Job, Stream, load_job
from torchvet.doctor.inside.tracer import JobTracer, Sites, scripts
from torchvet.doctor.job_process import Blackbox, RunPhase
from torchvet.errors import TorchvetError, clipped, is_out_of_memory, is_refusal, one_line
from torchvet.memory.gauges import computing_gauges, loading_gauges
from torchvet.oracle.judge import Mismatch
from torchvet.oracle.tracer import Watcher
from torchvet.results.text import MOST_MESSAGE
from torchvet.testing.fallbacks import seen_by_profiler
from torchvet.worker.link import Link, Message, tick
from torchvet.workloads.batches import tensors_in
from torchvet.workloads.loader import blamed
from torchvet.workloads.reference import StepReference
from torchvet.workloads.step import Place, StepRunner
from torchvet.workloads.workload import initialise

_SHORTEST_TIMING = 0.05


def serve(link: Link, backend: Backend, request: Message) -> None:
    worker = _Worker(link, backend, request)

    def run(phase: RunPhase) -> Message:
        try:
            return {"done": getattr(worker, phase.order.pop("do"))(**phase.order)}
        except (Exception, SystemExit) as error:
            details = {"summary": one_line(error), "traceback": clipped(traceback.format_exc(), MOST_MESSAGE)}
            details["as_bad_input"] = str(blamed(request["name"], "it", error))
            cause = "memory" if is_out_of_memory(error) else "refusal" if is_refusal(error) else ""
            return {"error": details | {"cause": "input" if isinstance(error, TorchvetError) else cause}}

    link.serve({RunPhase: run})


class _OperatorNotes(Watcher):
    """Leaves the last operator in the black box."""

    def __init__(self, device: torch.device, blackbox: Blackbox) -> None:
        super().__init__(device)
        self._blackbox = blackbox

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        self._blackbox.note_operator(function.name())
        tick()
        return function(*args, **kwargs)


class _Worker:
    job: Job

    def __init__(self, link: Link, backend: Backend, request: Message) -> None:
        self._link, self._backend, self._request = link, backend, request
        self._blackbox = Blackbox(Path(request["blackbox"]))
        self._noting: AbstractContextManager[object] = _OperatorNotes(backend.device(backend.index), self._blackbox)
        self._streams: dict[bool, Stream] = {}
        # By whether they are for training.
        self._first_batches: dict[bool, Any] = {}
        self._fallbacks: list[str] = []
        self._divergence: Call | None = None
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
        self._streams[training] = Stream(data, _field(training), partial(self._end_epoch, training))
        batch = self._first_batches[training] = self._next_batch(training)
        return {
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

    def compare(self) -> Message:
        """With a new copy of the model, whose weights no wrong step has touched."""
        runner = self._new_runner()

        def announce(operator: str) -> str:
            self._blackbox.note_operator(operator)
            return self._activity

        tracer = JobTracer(self._backend, Sites(runner.model), partial(self._name_of, runner), announce)
        error = ""
        try:
            for training, batch in self._first_batches.items():
                with tracer:
                    self._take_step(runner, copy.deepcopy(batch), training)
        except Exception as raised:
            error = one_line(raised)
        self._divergence = tracer.first[0] if tracer.first else None
        return {
            "first": tracer.first_origin and asdict(tracer.first_origin),
            "missing": [asdict(call) for call in tracer.missing.values()],
            "misplaced": {name: asdict(call) for name, call in tracer.misplaced.items()},
            "wrong": tracer.wrong,
            "unjudged": tracer.unjudged,
            "random": sorted(tracer.random),
            "compared": tracer.compared,
            "error": error,
        }

    def compare_whole(self) -> Message:
        """For what no single operator shows, such as a gradient that is never computed."""
        workload, batch = self.job.workload, self._first_batches[True]
        self._make_room()
        try:
            reference = StepReference(workload, batch, training=True)
            reference.judge_step(self._backend, self._place())
        except Mismatch as mismatch:
            return {"wrong": str(mismatch)}
        except TorchvetError as error:
            return {"unjudged": str(error)}
        return {}

    def reproduce(self) -> Message:
        assert self._divergence
        for script in scripts(self._backend, Spec(**self._request["spec"]), self._divergence):
            self._link.send({"script": script})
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
            "longest_list": census().longest_list(_field(training)) if loading else None,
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
        runner = StepRunner.of(self.job.workload, self._place(), training=True)
        runner.on_phase = self._announce
        return runner

    def _place(self) -> Place:
        return Place.of(self._backend, self._request["precision"])

    def _take_step(self, runner: StepRunner, batch: Any, training: bool) -> list[Tensor]:
        if runner.model.training != training:
            runner.model.train(training)
        return runner.step(batch, None if training else self.job.validate)

    def _make_room(self) -> None:
        """A large model fits the device only once."""
        vars(self).pop("_runner", None)
        gc.collect()

    def _data(self, training: bool) -> Any:
        return getattr(self.job.workload, _field(training))

    def _announce(self, activity: str) -> None:
        self._activity = activity
        self._blackbox.note_activity(activity + self._step_label)

    def _next_batch(self, training: bool) -> Any:
        self._announce(f"waiting for {_field(training)}")
        return next(self._streams[training])

    def _step(self, batch: Any, training: bool) -> bool:
        """Returns whether a training step's loss is finite."""
        with self._noting:
            outputs = self._take_step(self._runner, batch, training)
        self._has_stepped[training] = True
        return training and bool(outputs[0].cpu().isfinite().all())

    def _fails_only_if_watched(self, training: bool) -> bool:
        """Then neither the job nor the backend is to blame."""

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
            self.job.end_epoch(self._runner.model, training)

    def _named_objects(self, runner: StepRunner) -> Iterator[tuple[str, Any]]:
        module = self.job.module
        roots = {"model": runner.model, "batch": runner.batch, "loss": self.job.workload.loss}
        roots |= {_field(training): self._data(training) for training in (True, False)}
        for name, value in vars(module).items():
            if not name.startswith("__"):
                roots[f"{module.__name__}.{name}" if name in roots else name] = value
        return named_objects(roots, module.__name__)

    def _name_of(self, runner: StepRunner, tensor: Tensor) -> str:
        """By its storage, since it may be a view, such as a weight transposed."""
        address = tensor.untyped_storage().data_ptr()
        for name, value in self._named_objects(runner):
            if isinstance(value, Tensor) and value.is_cpu and value.untyped_storage().data_ptr() == address:
                return name
        return f"a new tensor of shape {list(tensor.shape)}"


def _field(training: bool) -> str:
    return "train_data" if training else "val_data"


def _callers(event: Any) -> Iterator[Any]:
    while event := event.cpu_parent:
        yield event
