"""The pieces of ordinary training, each small, for finding the operators that run on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from torchvet.backend.contract import Backend
from torchvet.testing.architectures import ARCHITECTURES, rectified
from torchvet.testing.subcases import forward_and_backward
from torchvet.workloads.models import MODELS, Model, gradients, loss_and_gradients

# Does its work on the backend's device, and returns tensors that depend on all of it.
Piece = Callable[[Backend], list[Tensor]]


def _results(*results: dict[str, Any]) -> list[Tensor]:
    return [value for result in results for value in result.values() if isinstance(value, Tensor)]


def _passes(model: Model, backend: Backend) -> list[Tensor]:
    device = backend.device()
    net = model.build().to(device)
    inputs, labels = (part.to(device) for part in model.batch(4))
    results = _results(loss_and_gradients(net, inputs, labels))
    with torch.no_grad():
        return [*results, net.eval()(inputs)]


def _with_gradients(device: torch.device) -> list[Tensor]:
    # Parameters, since torch takes the multi-tensor path only for tensors of a type that it knows.
    parameters: list[Tensor] = [nn.Parameter(torch.randn(shape).to(device)) for shape in ((6, 5), (7,))]
    for parameter in parameters:
        parameter.grad = torch.randn(parameter.shape).to(device)
    return parameters


def _steps(build: Callable[..., torch.optim.Optimizer], backend: Backend) -> list[Tensor]:
    parameters = _with_gradients(backend.device())
    optimizer = build(parameters, lr=0.1, weight_decay=0.1)
    for _ in range(2):  # the first step only creates some of the state
        optimizer.step()
    optimizer.zero_grad(set_to_none=False)
    return parameters


def _clipping(backend: Backend) -> list[Tensor]:
    parameters = _with_gradients(backend.device())
    norm = nn.utils.clip_grad_norm_(parameters, 1.0)
    return [norm, *(parameter.grad for parameter in parameters if parameter.grad is not None)]


def _each(functions: list[Callable[..., Tensor]], arguments: int, backend: Backend) -> list[Tensor]:
    def inputs() -> list[Tensor]:
        return [torch.rand(6, 8).to(backend.device()).requires_grad_(place == 0) for place in range(arguments)]

    passes = [forward_and_backward(function, *inputs()) for function in functions]
    return [*_results(*passes), *(output for one in passes for output in one["outputs"])]


def _mixed_precision(backend: Backend) -> list[Tensor]:
    device, make_scaler, results = backend.device(), backend.grad_scaler(), []
    for dtype in backend.autocast_dtypes():
        net = MODELS["mlp"].build().to(device)
        inputs, labels = (part.to(device) for part in MODELS["mlp"].batch(4))
        with torch.autocast(device.type, dtype):
            loss = nn.functional.cross_entropy(net(inputs), labels)
        if make_scaler and dtype == torch.float16:
            scaler = make_scaler()
            scaler.scale(loss).backward()
            scaler.unscale_(torch.optim.SGD(net.parameters(), 0.1))
            scaler.update()
        else:
            loss.backward()
        results += _results(gradients(net))
    return results


def _metrics(backend: Backend) -> list[Tensor]:
    device = backend.device()
    logits, labels = torch.randn(6, 8).to(device), torch.randint(8, (6,)).to(device)
    return [(logits.argmax(1) == labels).float().mean(), logits.softmax(1).topk(3).indices, logits.isnan().any()]


_RECTIFIED = Model(rectified, lambda size: torch.randn(size, 2, 6, 6), "convolution", depth=6)

WORKLOADS: dict[str, Piece] = {
    **{name: partial(_passes, model) for name, model in MODELS.items()},
    "relu_cnn": partial(_passes, _RECTIFIED),
    **{name: partial(_passes, ARCHITECTURES[name]) for name in ("unet", "gru", "decoder")},
    "dropout": partial(_each, [nn.Dropout(0.5)], 1),
    "losses": partial(_each, [nn.MSELoss(), nn.L1Loss(), nn.SmoothL1Loss(), nn.BCEWithLogitsLoss()], 2),
    "sgd": partial(_steps, partial(torch.optim.SGD, momentum=0.9)),
    "adam": partial(_steps, torch.optim.Adam),
    "adamw": partial(_steps, torch.optim.AdamW),
    "clipping": _clipping,
    "metrics": _metrics,
    "mixed_precision": _mixed_precision,
}
