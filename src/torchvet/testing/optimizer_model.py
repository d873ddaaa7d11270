"""What the common optimizers should do, worked out in NumPy: the model behind the sequences of optimizer calls."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from torchvet.checks import may_refuse

Array = Any
# A large `eps` keeps the update smooth where a gradient is near zero.
OPTIONS: dict[str, dict[str, Any]] = {
    "SGD": {"momentum": 0.75, "weight_decay": 0.125},
    "Adam": {"betas": (0.75, 0.5), "eps": 0.125, "weight_decay": 0.125, "amsgrad": True},
    "AdamW": {"betas": (0.75, 0.875), "eps": 0.125, "weight_decay": 0.125},
}
IMPLEMENTATIONS: dict[str, dict[str, bool]] = {
    "one_by_one": {"foreach": False},
    "foreach": {"foreach": True},
    "fused": {"fused": True},
}


@dataclass
class Weight:
    """A parameter with its gradient, and the optimizer's state for it."""

    value: Array
    gradient: Array | None = None
    steps: int = 0
    state: dict[str, Array] = field(default_factory=dict)

    def accumulate(self, gradient: Array) -> None:
        self.gradient = gradient if self.gradient is None else self.gradient + gradient

    def zero_grad(self, set_to_none: bool) -> None:
        self.gradient = None if set_to_none or self.gradient is None else numpy.zeros_like(self.value)

    def step(self, kind: str, lr: float, options: dict[str, Any]) -> None:
        if self.gradient is None:
            return
        self.steps += 1
        decay = options["weight_decay"] * self.value
        if kind == "SGD":
            change = options["momentum"] * self.state.get("momentum_buffer", 0) + self.gradient + decay
            self.state = {"momentum_buffer": change} if options["momentum"] else {}
        elif kind == "Adam":
            change = self._adapted(self.gradient + decay, options)
        else:
            change = self._adapted(self.gradient, options) + decay
        self.value = self.value - lr * change

    def _adapted(self, gradient: Array, options: dict[str, Any]) -> Array:
        (first, second), state = options["betas"], self.state
        state["exp_avg"] = first * state.get("exp_avg", 0) + (1 - first) * gradient
        square = state["exp_avg_sq"] = second * state.get("exp_avg_sq", 0) + (1 - second) * gradient**2
        if options.get("amsgrad"):
            square = state["max_exp_avg_sq"] = numpy.maximum(state.get("max_exp_avg_sq", 0), square)
        size = numpy.sqrt(square / (1 - second**self.steps)) + options["eps"]
        return state["exp_avg"] / (1 - first**self.steps) / size


def eighths(random: numpy.random.Generator, shape: tuple[int, ...]) -> Array:
    """Values whose sums are exact in float32."""
    return numpy.asarray(random.integers(-16, 17, shape) / 8)


def as_tensor(values: Array) -> Tensor:
    return torch.tensor(values, dtype=torch.float32)


def require_implementation(device: torch.device, kind: str, implementation: str) -> None:
    """Find a refusal before the search, which would spend a long time on shrinking it."""
    with may_refuse(f"the {implementation} implementation of {kind}"):
        parameter = nn.Parameter(torch.ones(4).to(device))
        parameter.grad = torch.ones(4).to(device)
        getattr(torch.optim, kind)([parameter], lr=0.5, **OPTIONS[kind], **IMPLEMENTATIONS[implementation]).step()
