"""The function and dispatch modes that a backend leaves switched on, as torchax does.

They see every call of the process, and may change or refuse those that concern only the CPU.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, overrides
from torch.utils import _python_dispatch
from torch.utils._pytree import tree_leaves

# Each has `_push_mode` and `_pop_mode`, and comes with the function that lists its stack.
_STACKS: tuple[tuple[Any, Any], ...] = (
    (overrides, overrides._get_current_function_mode_stack),
    (_python_dispatch, _python_dispatch._get_current_dispatch_mode_stack),
)
# A graph that ends on the CPU may lead back to the device.
_BACKWARD = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_backend_modes: list[object] = []


def note_backend_modes() -> None:
    """Call it in a worker after the backend has loaded, when no mode of ours is on."""
    _backend_modes[:] = [mode for _, listed in _STACKS for mode in listed() if not hasattr(mode, "watches_the_cpu")]


def without_backend_modes() -> AbstractContextManager[None]:
    """Inside, calls go to plain torch. Our own modes stay on."""
    return suspended(_backend_modes) if _backend_modes else nullcontext()


def cpu_bypass() -> AbstractContextManager[object]:
    """Inside, the backend's modes see only the calls that involve a device."""
    return _CpuBypass() if _backend_modes else nullcontext()


def without_cpu_bypass() -> AbstractContextManager[None]:
    """Inside, the backend's modes see every call again, as they do in a user's program."""
    return suspended([mode for mode in _STACKS[0][1]() if isinstance(mode, _CpuBypass)])


def suspended(modes: list[object]) -> AbstractContextManager[None]:
    """Inside, these modes are off, wherever they stand among the others."""
    return _with_stacks([[mode for mode in listed() if mode not in modes] for _, listed in _STACKS])


def added(modes: list[object]) -> AbstractContextManager[None]:
    """Inside, these modes are on in this thread, if they were not."""
    kinds = (overrides.TorchFunctionMode, _python_dispatch.TorchDispatchMode)
    stacks = [listed() for _, listed in _STACKS]
    for stack, kind in zip(stacks, kinds, strict=True):
        stack.extend([mode for mode in modes if isinstance(mode, kind) and mode not in stack])
    return _with_stacks(stacks)


@contextmanager
def _with_stacks(stacks: list[list[object]]) -> Iterator[None]:
    before = [listed() for _, listed in _STACKS]
    _set_stacks(stacks)
    try:
        yield
    finally:
        _set_stacks(before)


def _set_stacks(stacks: list[list[object]]) -> None:
    for (owner, listed), modes in zip(_STACKS, stacks, strict=True):
        for _ in listed():
            owner._pop_mode()
        for mode in modes:
            owner._push_mode(mode)


class _CpuBypass(overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._pid = os.getpid()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        # A forked DataLoader worker must meet the backend's modes, as a user's does.
        if func not in _BACKWARD and os.getpid() == self._pid:
            with suspended(_backend_modes):
                if not _involves_a_device(args, kwargs):
                    return func(*args, **kwargs)
        return func(*args, **kwargs)


def _involves_a_device(args: Any, kwargs: dict[str, Any]) -> bool:
    named = [kwargs.get("device") or torch.get_default_device()]
    for leaf in tree_leaves((args, kwargs)):
        if isinstance(leaf, Tensor) and not (type(leaf) in (Tensor, torch.nn.Parameter) and leaf.is_cpu):
            return True
        if isinstance(leaf, torch.device | str):
            named.append(leaf)
    return any(map(_names_a_device, named))


def _names_a_device(name: Any) -> bool:
    try:
        return torch.device(name).type != "cpu"
    except RuntimeError:  # an option, such as "mean"
        return False
