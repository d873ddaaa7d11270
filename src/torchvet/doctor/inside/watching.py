"""Seeing each operator of a step without changing what it gives."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from torchvet.doctor.blackbox import Blackbox
from torchvet.supervisor.link import tick


class Watcher(TorchDispatchMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._device = device
        # lazy and xla wrap each new tensor so that it can have views, but leave that out under a dispatch mode.
        self._wraps = torch._is_functional_tensor(torch.zeros(1).to(device))

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self._call(function, args, kwargs or {})
        if self._wraps and not any(map(self._lacks_its_wrapper, tree_leaves((args, kwargs)))):
            return tree_map_only(Tensor, self._wrapped, result)
        return result  # torch took the inputs' wrappers off, and will put one on

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        raise NotImplementedError

    def _lacks_its_wrapper(self, leaf: Any) -> bool:
        is_there = isinstance(leaf, Tensor) and leaf.device.type == self._device.type
        return is_there and not torch._is_functional_tensor(leaf)

    def _wrapped(self, tensor: Tensor) -> Tensor:
        return torch._to_functional_tensor(tensor) if self._lacks_its_wrapper(tensor) else tensor


class Noting(Watcher):
    """Leaves the last operator in the black box."""

    def __init__(self, device: torch.device, blackbox: Blackbox) -> None:
        super().__init__(device)
        self._blackbox = blackbox

    def _call(self, function: Any, args: Any, kwargs: Any) -> Any:
        self._blackbox.note_operator(function.name())
        tick()
        return function(*args, **kwargs)
