"""Is a workload's step right on the device? Asked of any model, so tensors are judged whole, by their norms.

The oracle's test of each element needs smooth models: at a ReLU, a rounding difference switches a gradient.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from torchvet.bench.steps import Place, Stepper
from torchvet.contract.parts import Float32Precision
from torchvet.errors import TorchvetError
from torchvet.probes.oracle import CPU, Mismatch
from torchvet.probes.precision import tolerance
from torchvet.probes.same_draws import same_draws
from torchvet.supervisor.link import tick
from torchvet.workloads.batches import tensors_in, to_device
from torchvet.workloads.workload import Workload, copy_model, make_optimizer

Answer = dict[str, Tensor]

_DEPTH = 16
# A device may stray this many times as far as the CPU does when its weights are off by a rounding error.
_SENSITIVITY_FACTOR = 4
# However sensitive the model, an answer that is off by more is no answer.
_MOST_ERROR = 0.75
_UPDATE_ERROR = 0.02
# A gradient below this share of the typical one is nothing but the rounding of its terms.
_CANCELLED = 1e-4
# Keeps float16 gradients from vanishing, as a scaler would.
_LOSS_SCALE = 128.0


class Reference:
    """One step on the CPU. Whatever making it raises is the workload's fault."""

    def __init__(self, workload: Workload, batch: Any, *, training: bool) -> None:
        self._workload, self._batch, self._training = workload, batch, training
        self._model = copy_model(workload).train(training)
        state = torch.get_rng_state()
        self._expected = self._answer(self._model, Place(CPU))
        self._has_other_draws = not torch.equal(state, torch.get_rng_state())
        if not self._expected["the loss"].isfinite().all():
            raise TorchvetError("its loss is not finite on the CPU")

    def judge(self, stepper: Stepper, precision: Float32Precision, *, convolves: bool) -> None:
        """Raise `Mismatch` unless the stepper's model, put back to its first state, takes the same step."""
        model, place = stepper.model, stepper.place
        model.load_state_dict(self._workload.model.state_dict())
        seen = self._answer(model, place)
        dtypes = [
            place.autocast or torch.float32,
            *(one.dtype for one in model.parameters() if one.is_floating_point()),
        ]
        rounding = max(tolerance(one, precision, "convolution" if convolves else "matmul", 1) for one in dtypes)
        allowed = dict.fromkeys(self._expected, rounding * math.sqrt(_DEPTH))
        if _objection(seen, self._expected, allowed):
            for name, error in self._sensitivity(rounding / 4).items():
                allowed[name] = min(_MOST_ERROR, allowed[name] + _SENSITIVITY_FACTOR * error)
        if objection := _objection(seen, self._expected, allowed):
            if self._has_other_draws:
                raise TorchvetError("the workload draws random numbers that cannot be repeated on another device")
            raise Mismatch(objection)
        if self._training:
            self._judge_update(model, seen)

    def _answer(self, model: nn.Module, place: Place) -> Answer:
        scale = _LOSS_SCALE if place.autocast == torch.float16 else 1.0
        model.zero_grad()
        with place.modes(), _outputs_of(model) as outputs, same_draws(model), torch.set_grad_enabled(self._training):
            with place.precision():
                loss = self._workload.loss(model, to_device(copy.deepcopy(self._batch), place.device))
            if not isinstance(loss, Tensor):
                raise TorchvetError(f"its loss returns {type(loss).__name__}, not a tensor")
            if self._training:
                # No operator that the real step lacks: a device may get just that one wrong.
                (loss if scale == 1 else loss * scale).backward()
        gradients = {name: one.grad for name, one in model.named_parameters() if one.grad is not None}
        place.wait(loss, *gradients.values())
        # Indices, as of a maximum, may flip on a rounding difference.
        answer = {f"output {n}": _fetched(one) for n, one in enumerate(outputs) if one.is_floating_point()}
        answer["the loss"] = _fetched(loss)
        answer |= {_gradient(name): _fetched(one) / scale for name, one in gradients.items()}
        tick()
        return answer

    def _sensitivity(self, rounding: float) -> dict[str, float]:
        """Both ways, so that a unit next to its kink crosses it in one of them."""
        worst = dict.fromkeys(self._expected, 0.0)
        for sign in (1, -1):
            model, noise = copy_model(self._workload).train(self._training), torch.Generator().manual_seed(0)
            with torch.no_grad():
                for one in model.parameters():
                    one.copy_(one * (1 + sign * rounding * torch.randn(one.shape, generator=noise)))
            errors = _errors(self._answer(model, Place(CPU)), self._expected)
            worst = {name: max(error, errors.get(name, 0.0)) for name, error in worst.items()}
        return worst

    def _judge_update(self, model: nn.Module, seen: Answer) -> None:
        """An optimizer that does nothing would be fast. Both sides start from the device's gradients."""
        updates = []
        for side in (model, self._model):
            for name, one in side.named_parameters():
                if one.grad is not None and not one.grad.is_sparse:
                    one.grad = seen[_gradient(name)].to(one.device, one.dtype, copy=True)
            make_optimizer(self._workload, side).step()
            updates.append(self._change(side))
        for name, start in self._workload.model.named_parameters():
            actual, expected = updates[0][name], updates[1][name]
            # A small step is mostly the rounding of the weight that it is added to.
            lost = torch.finfo(start.dtype).eps * _norm(start.detach()) if start.is_floating_point() else 0.0
            if not _norm(actual - expected) <= _UPDATE_ERROR * _norm(expected) + lost:
                raise Mismatch(f"the optimizer's update of {name} is not the CPU's")

    def _change(self, model: nn.Module) -> Answer:
        now = dict(model.named_parameters(remove_duplicate=False))
        return {name: _fetched(now[name]) - start.detach() for name, start in self._workload.model.named_parameters()}


@contextmanager
def _outputs_of(model: nn.Module) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    if isinstance(model, torch.jit.ScriptModule):  # it takes no hooks, so its loss and gradients must do
        yield outputs
        return
    with model.register_forward_hook(lambda _module, _inputs, output: outputs.extend(tensors_in(output))):
        yield outputs


def _gradient(name: str) -> str:
    return f"the gradient of {name}"


def _fetched(tensor: Tensor) -> Tensor:
    values = tensor.detach().cpu().to_dense()
    return values.float() if values.element_size() < 4 else values


def _norm(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values.reshape(-1) * 1.0))


def _errors(seen: Answer, expected: Answer) -> dict[str, float]:
    """Relative errors. Where terms cancel, as for a bias before a normalisation, the other gradients set the scale."""
    sizes = {name: _norm(values.nan_to_num(0, 0, 0)) for name, values in expected.items()}
    gradients = [name for name in expected if name.startswith(_gradient(""))]
    typical = math.hypot(*(sizes[name] for name in gradients)) / math.sqrt(
        max(1, sum(expected[name].numel() for name in gradients))
    )
    errors = {}
    for name, values in expected.items():
        if name in seen and seen[name].shape == values.shape:
            same = (seen[name] == values) | (seen[name].isnan() & values.isnan())
            scale = typical * math.sqrt(values.numel()) if name in gradients else 0.0
            floor = scale if sizes[name] < _CANCELLED * scale else 0.01 * scale
            errors[name] = _norm(torch.where(same, 0, seen[name] - values)) / (sizes[name] + floor or 1.0)
    return errors


def _objection(seen: Answer, expected: Answer, allowed: Mapping[str, float]) -> str:
    errors = _errors(seen, expected)
    for name in expected:
        if name not in errors:
            return f"{name} is missing, or has another shape than on the CPU"
        if not errors[name] <= allowed[name]:
            return (
                f"{name} differs from the CPU's by {errors[name]:.2g} of its size, where {allowed[name]:.2g} is allowed"
            )
    return ""
