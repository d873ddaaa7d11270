"""Judging a workload's step on a device against the same step on the CPU."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import Tensor, nn

from torchvet.backend.contract import Backend
from torchvet.calls.call import CPU, is_inexact
from torchvet.errors import TorchvetError
from torchvet.oracle.judge import Mismatch, Tensors, judge, require
from torchvet.oracle.step_policy import GRADIENT, CoursePolicy, Rounding, WorkloadPolicy
from torchvet.oracle.tolerance import arithmetic_of, float32_precision, tolerance
from torchvet.oracle.tracer import Tracer
from torchvet.worker.link import tick
from torchvet.workloads.batches import tensors_in
from torchvet.workloads.same_draws import same_draws
from torchvet.workloads.step import UPDATE, Place, StepRunner
from torchvet.workloads.workload import Workload, copy_model, make_optimizer

# A model's errors are taken to add up over this many layers. What it magnifies beyond that is measured.
_DEPTH = 16
# A scaler skips a step that overflows, and halves its scale. After this many the scale is below 1.
_MOST_SKIPS = 12


class StepReference:
    """One step on the CPU. Whatever making it raises is the workload's fault."""

    def __init__(self, workload: Workload, batch: object, *, training: bool) -> None:
        self._workload, self._batch, self._training = workload, batch, training
        self._expected: dict[str, Tensor] = {}
        state = torch.get_rng_state()
        self._uses = arithmetic_of(lambda: self._expected.update(self._answers(self._runner(Place(CPU)))))
        self._has_other_draws = not torch.equal(state, torch.get_rng_state())
        if not self._expected["the loss"].isfinite().all():
            raise TorchvetError("its loss is not finite on the CPU")

    def judge_calls(self, backend: Backend, place: Place, model: nn.Module) -> None:
        """Raise `Mismatch` if any operator of the step is wrong. `model` is a copy that is on the device."""
        runner, tracer = self._runner(place, model), Tracer(backend)
        # Some models do not run under a dispatch mode. An error of the device shows again in `judge_step`.
        with suppress(Exception), tracer:
            runner.step(copy.deepcopy(self._batch))
        if tracer.first:
            call, wrong = tracer.first
            raise Mismatch(f"{call}: {wrong.message}")

    def judge_step(self, backend: Backend, place: Place, model: nn.Module) -> None:
        """Raise `Mismatch` unless the outputs, the loss, the gradients and the update are the CPU's."""
        seen = self._answers(self._runner(place, model))
        precision, uses = float32_precision(backend), self._uses or "matmul"
        dtypes = [
            place.autocast or torch.float32,
            *(one.dtype for one in model.parameters() if one.is_floating_point()),
        ]
        coarsest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        nudge = tolerance(coarsest, precision, uses, 1) / 4
        policy = WorkloadPolicy(
            _dense(self._expected), Rounding(precision, uses, _DEPTH, coarsest), lambda: self._nudged(nudge)
        )
        wrong = judge(_dense(seen), policy, dtypes=place.autocast is None)
        if wrong and self._has_other_draws:
            raise TorchvetError("the workload draws random numbers that cannot be repeated on another device")
        require(wrong)
        if self._training:
            # An optimizer that does nothing would be fast. Some, such as Muon, compute in bfloat16.
            rounding = Rounding(precision, dtype=torch.bfloat16)
            start, updated = _weights(self._workload.model), _weights(self._updated_with(seen))
            weights = dict(model.named_parameters(remove_duplicate=False))
            require(CoursePolicy(start, updated, rounding).judge({name: weights[name] for name in start}))

    def _runner(self, place: Place, model: nn.Module | None = None) -> StepRunner:
        if model is not None:
            model.load_state_dict(self._workload.model.state_dict())
        return StepRunner.of(self._workload, place, training=self._training, model=model)

    def _answers(self, runner: StepRunner) -> dict[str, Tensor]:
        """Of the first step that the scaler does not skip."""
        gradients: dict[str, Tensor] = {}

        def keep_gradients(phase: str) -> None:
            if phase == UPDATE:
                found = {name: one.grad for name, one in runner.model.named_parameters() if one.grad is not None}
                runner.place.wait(*found.values())
                scale = runner.scaler.get_scale() if runner.scaler else 1.0
                gradients.update({GRADIENT + name: one.detach().cpu() / scale for name, one in found.items()})

        runner.on_phase = keep_gradients
        for _ in range(_MOST_SKIPS if runner.scaler else 1):
            with runner.place.modes(), _outputs_of(runner.model) as outputs, same_draws(runner.model):
                loss = runner.step(copy.deepcopy(self._batch))[0]
            tick()
            if not runner.scaler or all(one.isfinite().all() for one in _dense(gradients).values()):
                break
        # An index, as of a maximum, may flip on a rounding difference. `judge_calls` judges those.
        answers = {f"output {n}": one.detach().cpu() for n, one in enumerate(outputs) if is_inexact(one.dtype)}
        return answers | {"the loss": loss.cpu()} | gradients

    def _nudged(self, rounding: float) -> Iterator[Tensors]:
        """Each nudge goes both ways, so that a unit next to its kink crosses it in one of them."""
        for seed, sign in ((0, 1), (0, -1), (1, 1), (1, -1)):
            runner, noise = self._runner(Place(CPU)), torch.Generator().manual_seed(seed)
            with torch.no_grad():
                for one in runner.model.parameters():
                    one.copy_(one * (1 + sign * rounding * torch.randn(one.shape, generator=noise)))
            yield _dense(self._answers(runner))

    def _updated_with(self, answers: Tensors) -> nn.Module:
        """The model after the CPU's optimizer has taken a step from the device's gradients."""
        model = copy_model(self._workload)
        for name, one in model.named_parameters():
            one.grad = answers[GRADIENT + name].to(one.dtype) if GRADIENT + name in answers else None
        make_optimizer(self._workload, model).step()
        return model


@contextmanager
def _outputs_of(model: nn.Module) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    if isinstance(model, torch.jit.ScriptModule):  # it takes no hooks, so its loss and gradients must do
        yield outputs
        return
    with model.register_forward_hook(lambda _module, _inputs, output: outputs.extend(tensors_in(output))):
        yield outputs


def _weights(model: nn.Module) -> Tensors:
    return {name: one.detach() for name, one in model.named_parameters() if is_inexact(one.dtype)}


def _dense(answers: Tensors) -> Tensors:
    return {name: one.to_dense() for name, one in answers.items()}
