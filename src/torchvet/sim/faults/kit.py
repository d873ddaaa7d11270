"""The means to plant a fault. A wrapper is given what it replaces, and then the arguments of the call.

An operator is named by one form ("add.Tensor", "add.out", "mm.default") or for all its forms ("add"). An
in-place operator has a name of its own ("add_"). Trailing arguments that have their default are left out.
"""

import ctypes
import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar

import torch

from torchvet.sim import autocast, devices, kernels, launch, memory, operators
from torchvet.sim.allocator import allocators
from torchvet.sim.internals import DEVICE_TYPE, dispatch, tensors
from torchvet.sim.internals.dispatch import Kernel

_Wrapper = TypeVar("_Wrapper", bound=Callable[..., Any])

_WITHOUT_HOST_KERNEL = ("empty", "empty_strided", "resize_", "set_", "_to_copy", "_copy_from", "is_set_to")
_hoard: list[object] = []


def device_module() -> Any:
    """`torch.sim`."""
    return getattr(torch, DEVICE_TYPE)


def wrap(owner: object, *names: str) -> Callable[[_Wrapper], _Wrapper]:
    """Wrap functions of a module, or methods of a class, in which case `self` follows the original."""

    def plant(wrapper: _Wrapper) -> _Wrapper:
        for name in names:
            setattr(owner, name, _around(getattr(owner, name), wrapper))
        return wrapper

    return plant


def disable(owner: object, *names: str, result: object = None) -> None:
    """Make functions or methods do nothing but return `result`."""
    wrap(owner, *names)(lambda *args, **kwargs: result)


def wrap_kernel(*names: str) -> Callable[[_Wrapper], _Wrapper]:
    """Wrap what operators compute. The wrapper sees CPU tensors on the device's bytes, and returns CPU tensors."""

    def plant(wrapper: _Wrapper) -> _Wrapper:
        for name in _forms(names, lambda name: not dispatch.is_decomposed(name)):
            if name.partition(".")[0] in _WITHOUT_HOST_KERNEL:
                raise ValueError(f"{name} computes nothing on the host: use wrap_operator")
            kernels.host_kernels[name] = partial(wrapper, kernels.host_kernel(name))
            if name not in operators.device_kernels or dispatch.signature(name).is_view:
                operators.set_device_kernel(name, partial(launch.run, name))
        return wrapper

    return plant


def wrap_operator(*names: str) -> Callable[[_Wrapper], _Wrapper]:
    """Wrap operators as the dispatcher calls them, on device tensors.

    It also takes those that torch decomposes, such as "linear" or "lstm"; autograd then records what the
    wrapper does.
    """

    def plant(wrapper: _Wrapper) -> _Wrapper:
        for name in _forms(names, lambda name: name in operators.device_kernels or dispatch.is_composite(name)):
            is_new = name not in operators.device_kernels
            original = dispatch.composite_kernel(name) if is_new else operators.device_kernels[name]
            operators.set_device_kernel(name, partial(wrapper, original))
            if is_new and dispatch.is_decomposed(name):
                dispatch.register(name, dispatch.AUTOGRAD, partial(_call_device_kernel, name))
        return wrapper

    return plant


def fall_back(*names: str) -> None:
    """Make operators warn that they run on the CPU."""

    def announced(name: str, original: Kernel, *args: Any, **kwargs: Any) -> Any:
        kernels.announce_fallback(name)
        return original(*args, **kwargs)

    for name in names:
        wrap_operator(name)(partial(announced, name))


def set_autocast_policy(policy: autocast.Policy, *names: str) -> None:
    """Give operators a policy such as `autocast.unchanged`. With no names, all that have one get it."""
    for name in _forms(names, lambda name: not dispatch.signature(name).written) or list(autocast.policies):
        autocast.set_policy(name, policy)


def host_view(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor on a device tensor's bytes, outside the order of any stream."""
    content = memory.block_of(tensor.untyped_storage()).latest()
    return tensors.host_tensor(content, tensors.Layout.of(tensor))


def leak_device_memory(nbytes: int, *, counted: bool = True) -> None:
    """Lose memory on the current device. Unless it is `counted`, only the driver's figures show it."""
    if counted:
        _hoard.append(memory.new_storage(None, nbytes))
    else:
        allocators[devices.current_index()].unmanaged += nbytes


def leak_host_memory(nbytes: int) -> None:
    _hoard.append(b"\xff" * nbytes)  # zeros might never be paged in


def freeze() -> None:
    """Hang in native code while holding the GIL, where no Python signal handler or thread can run."""
    if sys.platform == "win32":
        ctypes.PyDLL("kernel32").Sleep(0xFFFFFFFF)
    else:
        library, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
        library.pthread_mutex_init(mutex, None)
        library.pthread_mutex_lock(mutex)
        library.pthread_mutex_lock(mutex)


def _around(original: Kernel, wrapper: Kernel) -> Kernel:
    # `wraps` keeps the signature, by which the contract decides what to pass.
    @wraps(original, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return call


def _call_device_kernel(name: str, *args: Any, **kwargs: Any) -> Any:
    return operators.device_kernels[name](*args, **kwargs)


def _without_out(forms: list[str]) -> list[str]:
    return [form for form in forms if dispatch.signature(form).written <= {"self"}]


def _forms(names: tuple[str, ...], is_usable: Callable[[str], bool]) -> list[str]:
    found = []
    for name in names:
        forms = dispatch.overloads(name.partition(".")[0])
        if "." in name:
            forms = [form for form in forms if form == name.removesuffix(".default")]
        if not forms:
            raise ValueError(f"there is no operator aten::{name}")
        usable = [form for form in forms if is_usable(form)]
        # Reaching only the out= form of "linear", say, would plant next to nothing.
        if not _without_out(usable) and (_without_out(forms) or not usable):
            raise ValueError(f"aten::{name} cannot be reached this way; if torch decomposes it, use wrap_operator")
        found += usable
    return found
