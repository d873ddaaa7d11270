"""Replacing parts of torch and Python for a while, where no hook is offered."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack


class Patches(ExitStack):  # type: ignore[type-arg,unused-ignore]
    """Leaving it undoes them."""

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

    def enter_everywhere(self, mode: TorchFunctionMode) -> None:
        """torch keeps a mode from new threads, and from the backward pass, where checkpointed blocks run again."""

        def inside(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            if mode in _get_current_function_mode_stack():  # type: ignore[no-untyped-call,unused-ignore]
                return original(*args, **kwargs)
            with mode:
                return original(*args, **kwargs)

        self.wrap(torch.autograd, "_engine_run_backward", inside)
        self.wrap(threading.Thread, "_bootstrap_inner", inside)
        self.enter_context(mode)
