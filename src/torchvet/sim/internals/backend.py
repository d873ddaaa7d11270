"""Claiming the PrivateUse1 slot.

torch's device guard for Python backends is fixed in C++ at one device and one stream. The autograd engine
relies on that guard, and so needs help here.
"""

import ctypes
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType
from typing import Any

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import untraced

_C: Any = torch._C
_PRIVATE_USE = _C._autograd.DeviceType.PrivateUse1
# ctypes raises whatever error is pending when a call into the interpreter returns.
_raise_pending_error = ctypes.pythonapi.PyErr_Occurred
_set_aside = threading.local()


class _Guard(_C._acc.DeviceGuard):  # type: ignore[misc]
    @untraced
    def type_(self) -> object:
        # C++ destructors call this while an error from a backward hook unwinds. Returning with that error
        # still pending would abort the process, so it is set aside for `_Engine` to raise.
        try:
            _raise_pending_error()
        except BaseException as error:
            _set_aside.error = error
        return _PRIVATE_USE


class _Engine:
    """Stands in for the autograd engine."""

    def __init__(self, engine: Any, around_backward: Callable[[], AbstractContextManager[object]]) -> None:
        self._engine = engine
        self._around_backward = around_backward

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        vars(_set_aside).clear()
        try:
            # The engine has a thread for device 0 only, so all work stays on the caller's.
            with torch.autograd.set_multithreading_enabled(False), self._around_backward():
                return self._engine.run_backward(*args, **kwargs)
        except SystemError:
            if not vars(_set_aside):
                raise
        raise vars(_set_aside).pop("error")


def register(
    module: ModuleType,
    *,
    is_forked: Callable[[], bool],
    around_backward: Callable[[], AbstractContextManager[object]],
) -> None:
    """Make `module` torch's module for the device."""
    vars(module).update(
        # torch.manual_seed skips a module that lacks this, or for which it is true.
        _is_in_bad_fork=is_forked,
        # Activation checkpointing saves the device's RNG state only if this is true.
        _initialized=hasattr(module, "get_rng_state"),
    )
    _setup_privateuseone_for_python_backend(DEVICE_TYPE, module, device_guard=_Guard())
    variable: Any = torch.autograd.Variable
    variable._execution_engine = _Engine(variable._execution_engine, around_backward)


def route_accelerator_calls(
    *, current: Callable[[], int], select: Callable[[int], None], synchronize: Callable[[int], None]
) -> None:
    """Point `torch.accelerator`'s device calls past the guard."""

    def exchange(index: int) -> int:
        previous = current()
        if index >= 0:
            select(index)
        return previous

    _C._accelerator_getDeviceIndex = current
    _C._accelerator_setDeviceIndex = _C._accelerator_exchangeDevice = exchange
    _C._accelerator_maybeExchangeDevice = exchange
    _C._accelerator_synchronizeDevice = synchronize


def route_accelerator_runtime(module: Any) -> None:
    """Point `torch.accelerator`'s calls for streams and memory at the device's module, as it is at each call."""

    def statistics(index: int) -> dict[str, int]:
        return dict(module.memory_stats(index))

    _C._accelerator_getStream = lambda index: module.current_stream(index)
    _C._accelerator_setStream = lambda stream: module.set_stream(stream)
    _C._accelerator_isAllocatorInitialized = lambda: True
    _C._accelerator_getDeviceStats = statistics
    _C._accelerator_getMemoryInfo = lambda index: module.mem_get_info(index)
    _C._accelerator_resetPeakStats = lambda index: module.reset_peak_memory_stats(index)
    _C._accelerator_emptyCache = lambda: module.empty_cache()
