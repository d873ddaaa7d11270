"""Moving models, optimizers and checkpoints without the losses that some devices cause."""

from __future__ import annotations

import copy
from collections.abc import Iterator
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
                self._successors[old] = new = first.setdefault(id(old), after[name])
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


def on_host(state: Any, _copies: dict[int, Tensor] | None = None) -> Any:
    """A checkpoint with its tensors on the CPU: some devices cannot save theirs, and other machines lack them."""
    copies = {} if _copies is None else _copies
    if isinstance(state, Tensor):
        if id(state) not in copies:
            copies[id(state)] = state.detach().to(torch.device("cpu"))
        return copies[id(state)]
    if isinstance(state, dict):
        twin = copy.copy(state)  # a state dict has its layers' versions in an attribute
        twin.update({key: on_host(value, copies) for key, value in state.items()})
        return twin
    if type(state) in (list, tuple):
        return type(state)(on_host(item, copies) for item in state)
    return state
