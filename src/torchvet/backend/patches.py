"""Replacing parts of torch and Python for a while, where no hook is offered."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing import spawn
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from torchvet.backend.modes import added


class Patches(ExitStack):  # type: ignore[type-arg,unused-ignore]
    """Leaving it undoes them."""

    def __init__(self) -> None:
        super().__init__()
        self._for_threads: list[Any] = []
        self._for_backward: list[Any] = []

    def set(self, owner: Any, name: str, value: Any) -> None:
        self.callback(setattr, owner, name, vars(owner).get(name, getattr(owner, name)))
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the original, and then the arguments."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        self.set(owner, name, wrapped)

    def call_when_spawned(self, function: Callable[..., object], *arguments: Any) -> None:
        """Each process that `multiprocessing` spawns makes the call, before it imports the main script."""
        entry = {function.__qualname__: _CalledWhenUnpickled((function, arguments))}
        self.wrap(spawn, "get_preparation_data", lambda made, name: made(name) | entry)

    def enter_everywhere(self, mode: Any, *, in_backward: bool = True) -> None:
        """torch keeps a mode from new threads, and a function mode from the backward pass, where checkpoints run."""
        if not self._for_threads:
            self.wrap(threading.Thread, "_bootstrap_inner", functools.partial(_under, self._for_threads))
            self.wrap(torch.autograd, "_engine_run_backward", functools.partial(_under, self._for_backward))
        self._for_threads.append(mode)
        self._for_backward += [mode] * (in_backward and isinstance(mode, TorchFunctionMode))
        self.enter_context(mode)


def _under(modes: list[Any], original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with added(modes):
        return original(*args, **kwargs)


class _CalledWhenUnpickled:
    def __init__(self, call: tuple[Any, ...]) -> None:
        self._call = call

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call
