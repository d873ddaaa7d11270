"""In the worker: one rung at a time, timed and then judged on the device and on the CPU."""

from __future__ import annotations

import copy
import gc
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from importlib import import_module
from statistics import median
from typing import Any

import torch

from torchvet.analysis.speedup import ROUNDS
from torchvet.backend.contract import Backend
from torchvet.backend.modes import without_backend_modes
from torchvet.bench import timing
from torchvet.bench.call_timing import all_series, time_call
from torchvet.bench.plan import CountWork, ListCalls, TimeCall, TimeRung, is_real
from torchvet.bench.timing import PRIMITIVES, Repeater, Steps, Stopwatch, take_turns
from torchvet.calls.call import CPU, dtype_name
from torchvet.errors import TorchvetError, is_out_of_memory, is_refusal, one_line
from torchvet.oracle.assertions import Oracle
from torchvet.oracle.judge import Mismatch
from torchvet.results.units import format_size
from torchvet.results.vocabulary import Work
from torchvet.worker.link import Link, Message
from torchvet.worker.worker_main import cpu_works
from torchvet.workloads.batches import stranded, tensors_in, to_device
from torchvet.workloads.estimate import estimate
from torchvet.workloads.generation import Generation, throughput
from torchvet.workloads.loader import blaming, build, first_batches, sizing_of
from torchvet.workloads.models import BUILDERS
from torchvet.workloads.reference import StepReference, WrongCalls
from torchvet.workloads.step import BACKWARD, WAIT, Place, StepRunner
from torchvet.workloads.workload import Workload, initialise
from torchvet.workloads.zoo.jobs import REAL_BUILDERS

_MOST_BATCHES = 4
_CATCHING_UP = 30.0  # seconds
# FLOPs. Above this a built-in model's step is judged only as a whole, since each operator costs a copy and a CPU run.
_MOST_TRACED = 1e9
# Other kernels, such as products, also serve other layers, the backward pass and the optimizer.
_OF_ONE_LAYER = ("batch_norm", "group_norm", "max_pooling")


def serve(link: Link, backend: Backend, request: Message) -> None:
    timing.use_real_threads(user_chose=request["user_chose_threads"])
    # Optimizers import it on first use, which takes seconds and is no part of a device's cold start.
    import_module("torch._dynamo")
    # Otherwise each collection walks all of torch, takes longer than a round, and lands on one side.
    gc.freeze()

    def time_rung(order: TimeRung) -> Message:
        rung = _Rung(link, backend, order)
        try:
            fields = rung.measure()
        except Mismatch as error:
            fields = {"failure": "wrong", "message": str(error), "wrong_operators": rung.operators_behind(error)}
        except TorchvetError as error:
            fields = {"failure": "workload", "message": str(error)}
        except Exception as error:
            failure = "memory" if is_out_of_memory(error) else "error"
            fields = {"failure": failure, "message": f"{one_line(error)} {rung.advice}".strip()}
        fields = rung.facts | fields | {"load_seconds": request["load_seconds"]}
        del rung
        gc.collect()
        if "failure" not in fields and (release := backend.cache_release()):
            release()
        return fields

    def time_one_call(order: TimeCall) -> Message:
        try:
            return time_call(backend, order)
        except Exception as error:
            return {"error": one_line(error), "is_refusal": is_refusal(error)}

    link.serve(
        {
            TimeRung: time_rung,
            ListCalls: lambda _: {"series": all_series()},
            TimeCall: time_one_call,
            CountWork: _work_of,
        }
    )


def _work_of(order: CountWork) -> Message:
    with without_backend_modes():
        return try_workload(order.workload, order.size, order.mode == "training", step=False)[1]


class _Rung:
    def __init__(self, link: Link, backend: Backend, order: TimeRung) -> None:
        self.facts: Message = {"cpu_threads": torch.get_num_threads()}
        self.advice = ""
        self._link, self._backend, self._order = link, backend, order
        self._name = order.workload
        # What a later process, which only times, is spared.
        self._checking_seconds = 0.0
        self._training = order.mode == "training"
        # In the first process: the CPU's step, and the batches whose every operator is judged.
        self._reference: StepReference | None = None
        self._traced: list[Any] = []
        self._first_batch: Any = None
        self._place = Place.of(backend, order.precision)

    def measure(self) -> Message:
        if self._training and not cpu_works():
            raise RuntimeError("the backend breaks gradients on the CPU, so one process cannot time both sides")
        self._backend.manual_seed(0)
        device, cpu = self._primitives() if self._name in PRIMITIVES else self._models()
        take_turns(device, cpu)
        if isinstance(device.side, Steps) and isinstance(cpu.side, Steps):
            self._time_the_first_token(device.side)
            self._judge(device.side, cpu.side)
        return {
            "device_times": device.times,
            "cpu_times": cpu.times,
            "device_dtype": dtype_name(self._place.autocast or torch.float32),
            "warm_up": device.cold_seconds(),
            "cpu_dtype": dtype_name(cpu.side.place.autocast or torch.float32),
            "checking_seconds": self._checking_seconds,
        }

    def operators_behind(self, error: Mismatch) -> list[str]:
        """Empty unless it is in float32, each wrong kernel serves one kind of layer alone, and all else is right."""
        kernels = set(error.kernels) if isinstance(error, WrongCalls) and not self._place.autocast else set()
        counted = self.facts.get("work", {}).get("calls", ())
        calls = [one for one in counted if one.kernel in kernels and one.kind in _OF_ONE_LAYER]
        if not (self._reference and calls and kernels == {one.kernel for one in calls}):
            return []
        is_all = self._reference.is_right_once_corrected(self._backend, self._place, kernels)
        return sorted({one.operator for one in calls}) if is_all else []

    @contextmanager
    def _on_the_cpu(self, doing: str) -> Iterator[None]:
        """What goes wrong inside, a crash included, is not the device's fault."""
        self._link.send({"on_device": False})
        with blaming(self._name, doing), without_backend_modes():
            yield
        self._link.send({"on_device": True})

    @contextmanager
    def _checking(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        self._checking_seconds += time.monotonic() - began

    def _primitives(self) -> tuple[Stopwatch, Stopwatch]:
        primitive = PRIMITIVES[self._name](self._order.size or 1)
        self.facts |= {"amount": primitive.amount, "unit": primitive.unit}
        self._link.send({"needs": 2 * primitive.input.nbytes})
        side = Repeater(primitive, self._place)
        device = Stopwatch(side)
        device.warm_up()
        with without_backend_modes():
            expected = primitive.compute(primitive.input, CPU)
        Oracle(self._backend).assert_close(side.output, expected, uses=primitive.uses, depth=4)
        return device, _fastest(*(Stopwatch(Repeater(primitive, place)) for place in self._cpu_places()))

    def _models(self) -> tuple[Stopwatch, Stopwatch]:
        with self._on_the_cpu("building it"):
            workload = build(self._name, self._order.size)
            held = _distinct(first_batches(workload, _MOST_BATCHES, training=self._training))
            initialise(workload, held[0])
        self._first_batch = held[0]
        self.facts |= throughput(held[0]) if is_real(self._name) else {}
        if self._order.cpu_dtype is None:
            with self._on_the_cpu("a step on the CPU"), self._checking():
                _, work = estimate([workload], held[0], training=self._training)
                self.facts["work"] = work._asdict()
                self._link.send({"needs": work.memory, "work": self.facts["work"]})
                self._require_room(work)
                self._reference = StepReference(workload, held[0], training=self._training)
                self._traced = held if self._is_traced(work) else []
        device = self._start_device(workload, held)
        with self._on_the_cpu("a step on the CPU"):
            cpu = _fastest(*(Stopwatch(self._steps(workload, held, place)) for place in self._cpu_places()))
        return device, cpu

    def _is_traced(self, work: Work) -> bool:
        if self._name in BUILDERS:
            return self._order.traces and (self._order.is_first or work.flops <= _MOST_TRACED)
        return self._name not in REAL_BUILDERS

    def _time_the_first_token(self, side: Steps) -> None:
        """Only the first process does, and so it counts as checking."""
        if self._reference and isinstance(batch := self._first_batch, Generation):
            with self._checking():
                watch = Stopwatch(Steps(side.runner, [batch.first_token()]))
                watch.warm_up()
                for _ in range(ROUNDS):
                    watch.time_round()
            self.facts["first_token_seconds"] = median(watch.times)

    def _judge(self, device: Steps, cpu: Steps) -> None:
        is_finite = device.has_finite_loss()
        del device.runner, device.outputs  # a large model fits the device only once
        if self._reference:
            with self._checking():
                began = time.monotonic()
                for batch in self._traced:
                    self._reference.judge_calls(self._backend, self._place, batch)
                self.facts["tracing_seconds"] = time.monotonic() - began
                self._reference.judge_step(self._backend, self._place)
        if is_finite:
            return
        # The user's own job may diverge by itself, so the CPU takes as many steps.
        deadline = time.monotonic() + _CATCHING_UP
        with self._on_the_cpu("a step on the CPU"):
            while cpu.taken < device.taken and cpu.has_finite_loss() and time.monotonic() < deadline:
                cpu.run()
        if cpu.has_finite_loss():
            is_shown = self._name in BUILDERS or (cpu.taken >= device.taken and not self._place.autocast)
            message = f"after {device.taken} steps the loss is not finite, while after {cpu.taken} on the CPU it is"
            raise (Mismatch if is_shown else TorchvetError)(message)

    def _steps(self, workload: Workload, held: list[Any], place: Place) -> Steps:
        batches: Iterable[Any] = workload.train_data if self._name == "dataloader" else copy.deepcopy(held)
        return Steps(StepRunner.of(workload, place, training=self._training), batches)

    def _require_room(self, work: Work) -> None:
        """Windows would spill to RAM instead of raising, and freeze the desktop."""
        total = self._order.total_memory
        if total and work.memory > total:
            raise MemoryError(f"it needs about {format_size(work.memory)}, and the device has {format_size(total)}")

    def _start_device(self, workload: Workload, held: list[Any]) -> Stopwatch:
        """Move the model and take the first steps, noting their time, memory and fallbacks."""
        watch, gauge = self._backend.fallback_watch(), _MemoryGauge(self._backend)
        began = time.perf_counter()
        side = self._steps(workload, held, self._place)
        device = Stopwatch(side)
        device.warm_up_seconds = time.perf_counter() - began
        self.advice = stranded(to_device(copy.deepcopy(held[0]), self._place.device), self._place.device)
        # A step holds the most memory after its forward pass.
        side.runner.on_phase = lambda phase: gauge.read() if phase in (BACKWARD, WAIT) else None
        with watch() if watch else nullcontext(None) as fallbacks:
            device.warm_up()
        side.runner.on_phase = lambda phase: None
        self.facts |= {"fallbacks": fallbacks, "peak_memory": gauge.most}
        return device

    def _cpu_places(self) -> list[Place]:
        """Against a device under autocast, the CPU uses bfloat16 if that is quicker for it."""
        plain, reduced = Place(CPU), Place(CPU, autocast=torch.bfloat16)
        if chosen := self._order.cpu_dtype:
            return [reduced if chosen == "bfloat16" else plain]
        return [plain, reduced] if self._place.autocast and timing.may_gain_from_bfloat16() else [plain]


class _MemoryGauge:
    """The allocator's peak; without one, the most that a counter showed when it was read."""

    def __init__(self, backend: Backend) -> None:
        self.most: int | None = None
        self._device = backend.device(backend.index)
        stats = backend.memory_stats()
        self._counter = stats.allocated if stats else backend.driver_memory()
        if stats and stats.peak and stats.reset_peak:
            stats.reset_peak(self._device)
            self._counter = stats.peak

    def read(self) -> None:
        if self._counter:
            self.most = max(self.most or 0, int(self._counter(self._device)))


def _fastest(first: Stopwatch, *others: Stopwatch) -> Stopwatch:
    first.warm_up()
    for other in others:
        with suppress(RuntimeError):  # the CPU may lack an operator in bfloat16
            other.warm_up()
            first = min(first, other, key=lambda watch: watch.last_step)
    return first


def _distinct(batches: list[Any]) -> list[Any]:
    """Batches of equal shapes take equal time, so one of them will do."""
    by_shapes = {tuple(tensor.shape for tensor in tensors_in(batch)): batch for batch in reversed(batches)}
    return list(reversed(by_shapes.values())) if len(by_shapes) > 1 else batches[:1]


def try_workload(name: str, size: int | None, training: bool, step: bool) -> tuple[str, Message]:
    """On the CPU, so that a fault in it ends a run before any work."""
    sizing = sizing_of(name)
    workload = build(name, size or (1 if sizing == "required" else None))
    with blaming(name, "its data"):
        [batch] = first_batches(workload, 1, training=training)
    with blaming(name, "a step on the CPU"):
        initialise(workload, batch)
        if step:
            StepReference(workload, batch, training=training)
        return sizing, estimate([workload], batch, training=training)[1]._asdict()
