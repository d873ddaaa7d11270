"""Moving models, optimizers and checkpoints without the losses that some devices cause."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.weak import WeakIdKeyDictionary


class Mover:
    """On some devices `Module.to` makes new parameters. That silently unties shared weights, and leaves an
    optimizer training the old ones. This fixes both, in whichever order models and optimizers come."""

    def __init__(self) -> None:
        self._successors: Any = WeakIdKeyDictionary()
        self._optimizers: WeakSet[Optimizer] = WeakSet()

    @contextmanager
    def moving(self, module: nn.Module) -> Iterator[None]:
        before = dict(module.named_parameters(remove_duplicate=False))
        yield
        after = dict(module.named_parameters(remove_duplicate=False))
        first: dict[int, nn.Parameter] = {}
        for name, old in before.items():
            if after[name] is not old:
                # Another module that shares it may have been moved already.
                earlier, moved = self._successors.get(old, after[name]), after[name]
                is_alike = (earlier.device, earlier.dtype) == (moved.device, moved.dtype)
                self._successors[old] = new = first.setdefault(id(old), earlier if is_alike else moved)
                owner, _, attribute = name.rpartition(".")
                setattr(module.get_submodule(owner), attribute, new)
        for optimizer in self._optimizers:
            self._catch_up(optimizer)

    def follow(self, optimizer: Optimizer) -> None:
        """Keep the optimizer on the parameters that the models have, now and after later moves."""
        self._optimizers.add(optimizer)
        self._catch_up(optimizer)

    def _catch_up(self, optimizer: Optimizer) -> None:
        for group in optimizer.param_groups:
            for position, old in enumerate(group["params"]):
                if old in self._successors:
                    group["params"][position] = new = self._successors[old]
                    if old in optimizer.state:
                        optimizer.state[new] = optimizer.state.pop(old)
        seat_state(optimizer)


def seat_state(optimizer: Optimizer) -> None:
    """Put each parameter's state on its device. Step counts stay where torch keeps them."""
    for parameter, state in optimizer.state.items():
        if isinstance(parameter, Tensor) and isinstance(state, dict):
            held = {key: value for key, value in state.items() if isinstance(value, Tensor) and key != "step"}
            state.update({key: value.to(parameter.device) for key, value in held.items()})


def on_host(state: Any) -> Any:
    """A checkpoint with its tensors on the CPU: some devices cannot save theirs, and other machines lack them."""
    return with_tensors(state, lambda tensor: tensor.detach().to(torch.device("cpu")))


def with_tensors(state: Any, change: Callable[[Any], Any], kinds: Any = Tensor) -> Any:
    """A copy of a checkpoint in which each object of these kinds is changed. One that stands twice stays one."""
    changed: dict[int, Any] = {}

    def copied(part: Any) -> Any:
        if isinstance(part, kinds):
            if id(part) not in changed:
                changed[id(part)] = change(part)
            return changed[id(part)]
        if isinstance(part, dict):
            twin = copy.copy(part)  # a state dict has its layers' versions in an attribute
            for key, value in part.items():  # a Counter's `update` would add
                twin[key] = copied(value)
            return twin
        return type(part)(map(copied, part)) if type(part) in (list, tuple) else part

    return copied(state)
