"""Judging a workload's step on a device against the same step on the CPU."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook as before_any_module

from torchvet.backend.contract import Backend
from torchvet.calls.call import CPU, is_inexact
from torchvet.errors import TorchvetError
from torchvet.oracle.judge import Mismatch, Tensors, judge, require
from torchvet.oracle.step_policy import GRADIENT, CoursePolicy, Rounding, WorkloadPolicy
from torchvet.oracle.tolerance import arithmetic_of, float32_precision, tolerance
from torchvet.oracle.tracer import CorrectingTracer, Tracer
from torchvet.worker.link import tick
from torchvet.workloads.batches import tensors_in
from torchvet.workloads.same_draws import same_draws
from torchvet.workloads.step import UPDATE, Place, StepRunner
from torchvet.workloads.workload import Workload, copy_model, make_optimizer

# A model's errors are taken to add up over this many layers. What it magnifies beyond that is measured.
_DEPTH = 16
# A scaler skips a step that overflows, and halves its scale. After this many the scale is below 1.
_MOST_SKIPS = 12


class WrongCalls(Mismatch):
    def __init__(self, message: str, kernels: list[str]) -> None:
        super().__init__(message)
        self.kernels = kernels


@dataclass
class _Step:
    """What one step gave, on the CPU."""

    answers: dict[str, Tensor] = field(default_factory=dict)
    # As the optimizer found them. A forward pass may change weights too, as an embedding's `max_norm` does.
    weights: Tensors = field(default_factory=dict)
    # The dtypes of the autocast regions that it opened, the job's own included.
    autocasts: set[torch.dtype] = field(default_factory=set)


class StepReference:
    """One step on the CPU. Whatever making it raises is the workload's fault."""

    def __init__(self, workload: Workload, batch: object, *, training: bool) -> None:
        self._workload, self._batch, self._training = workload, batch, training
        steps: list[_Step] = []
        self._uses = arithmetic_of(lambda: steps.append(self._step(self._runner(Place(CPU))))) or "matmul"
        self._expected, self._autocasts = _dense(steps[0].answers), steps[0].autocasts
        if not self._expected["the loss"].isfinite().all():
            raise TorchvetError("its loss is not finite on the CPU")

    def judge_calls(self, backend: Backend, place: Place, batch: object) -> None:
        """Raise `Mismatch` if any operator of a step on this batch is wrong."""
        runner, tracer = self._runner(place), Tracer(backend)
        # Some models do not run under a dispatch mode. An error of the device shows again in `judge_step`.
        with suppress(Exception), tracer:
            runner.step(copy.deepcopy(batch))
        if tracer.first:
            call, wrong = tracer.first
            raise WrongCalls(f"{call}: {wrong.message}", _kernels_in(tracer))

    def is_right_once_corrected(self, backend: Backend, place: Place, kernels: set[str]) -> bool:
        """Whether those kernels are all that is wrong with the step. Their NaN may have hidden another."""
        with suppress(Exception):
            self.judge_step(backend, place, tracer := CorrectingTracer(backend))
            return kernels.issuperset(_kernels_in(tracer))
        return False

    def judge_step(self, backend: Backend, place: Place, tracer: Tracer | None = None) -> None:
        """Raise `Mismatch` unless the outputs, the loss, the gradients, the buffers and the update are the CPU's."""
        runner, precision = self._runner(place), float32_precision(backend)
        with tracer or nullcontext():
            seen = self._step(runner)
        autocasts = seen.autocasts | self._autocasts | ({place.autocast} if place.autocast else set())
        dtypes = [torch.float32, *autocasts, *(one.dtype for one in _weights(runner.model).values())]
        coarsest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        nudged = partial(self._nudged, tolerance(coarsest, precision, self._uses, 1) / 4)
        policy = WorkloadPolicy(self._expected, Rounding(precision, self._uses, _DEPTH, coarsest), nudged)
        if wrong := judge(_dense(seen.answers), policy, dtypes=not autocasts):
            torch.default_generator.manual_seed(torch.initial_seed() + 1)
            if judge(_dense(self._step(self._runner(Place(CPU))).answers), policy):
                raise TorchvetError("its step is not repeatable even on the CPU, as when it draws numbers of its own")
            raise Mismatch(wrong.message)
        if self._training:
            # An optimizer that does nothing would be fast. Some, such as Muon, compute in bfloat16.
            update = CoursePolicy(seen.weights, self._updated(seen), Rounding(precision, dtype=torch.bfloat16))
            require(update.judge(_weights(runner.model)))

    def _runner(self, place: Place) -> StepRunner:
        return StepRunner.of(self._workload, place, training=self._training)

    def _step(self, runner: StepRunner) -> _Step:
        """The first that the scaler does not skip."""
        step, model, device = _Step(), runner.model, runner.place.device

        def before_the_update(phase: str) -> None:
            if phase == UPDATE:
                found = {name: one.grad for name, one in model.named_parameters() if one.grad is not None}
                runner.place.wait(*found.values())
                scale = runner.scaler.get_scale() if runner.scaler else 1.0
                step.answers = {GRADIENT + name: one.detach().cpu() / scale for name, one in found.items()}
                step.weights = {name: one.to(CPU, copy=True) for name, one in _weights(model).items()}

        def note_autocast(*_: object) -> None:
            if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
                step.autocasts.add(torch.get_autocast_dtype(device.type))

        runner.on_phase = before_the_update
        for attempt in range(_MOST_SKIPS if runner.scaler else 1):
            if attempt:
                model.load_state_dict(self._workload.model.state_dict())
            with (
                runner.place.modes(),
                _outputs_of(model) as outputs,
                same_draws(model),
                before_any_module(note_autocast),
            ):
                loss = runner.step(copy.deepcopy(self._batch))[0]
            tick()
            if not runner.scaler or all(one.isfinite().all() for one in _dense(step.answers).values()):
                break
        found = {f"output {n}": one for n, one in enumerate(outputs)} | {"the loss": loss}
        found |= {f"the buffer {name}": one for name, one in model.named_buffers() if self._training}
        # An index, as of a maximum, may flip on a rounding difference. `judge_calls` judges those.
        inexact = {name: one for name, one in found.items() if is_inexact(one.dtype) or one is loss}
        step.answers = {name: one.detach().cpu() for name, one in inexact.items()} | step.answers
        return step

    def _nudged(self, rounding: float) -> Iterator[Tensors]:
        """Each nudge goes both ways, so that a unit next to its kink crosses it in one of them."""
        for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
            runner, noise = self._runner(Place(CPU)), torch.Generator().manual_seed(seed)
            with torch.no_grad():
                for one in runner.model.parameters():
                    one.copy_(one * (1 + sign * rounding * torch.randn(one.shape, generator=noise)))
            yield _dense(self._step(runner).answers)

    def _updated(self, step: _Step) -> Tensors:
        """The weights after the CPU's optimizer has taken a step from the device's weights and gradients."""
        model = copy_model(self._workload)
        for name, one in model.named_parameters():
            one.data = step.weights[name].clone() if name in step.weights else one.data
            one.grad = step.answers[GRADIENT + name].to(one.dtype) if GRADIENT + name in step.answers else None
        make_optimizer(self._workload, model).step()
        return _weights(model)


@contextmanager
def _outputs_of(model: nn.Module) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    if isinstance(model, torch.jit.ScriptModule):  # it takes no hooks, so its loss and gradients must do
        yield outputs
        return
    with model.register_forward_hook(lambda _module, _inputs, output: outputs.extend(tensors_in(output))):
        yield outputs


def _kernels_in(tracer: Tracer) -> list[str]:
    return [name.split(".")[1] for name in tracer.found]


def _weights(model: nn.Module) -> Tensors:
    return {name: one.detach() for name, one in model.named_parameters() if is_inexact(one.dtype)}


def _dense(answers: Tensors) -> Tensors:
    return {name: one.to_dense() for name, one in answers.items()}
