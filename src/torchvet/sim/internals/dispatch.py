"""Finding aten operators, and registering and calling their kernels.

An operator is named as in "add.Tensor", or "mm" for a default overload.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import torch

Kernel = Callable[..., Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])

DEVICE = "PrivateUse1"
AUTOGRAD = "AutogradPrivateUse1"
AUTOCAST = "AutocastPrivateUse1"

_C: Any = torch._C
_CPU_KEYS = _C.DispatchKeySet(_C.DispatchKey.CPU)
_HOST_AUTOCAST_KEYS = _C.DispatchKeySet(_C.DispatchKey.AutocastCPU)
_DEVICE_AUTOCAST_KEYS = _C.DispatchKeySet(_C.DispatchKey.AutocastPrivateUse1)
# Registrations last only as long as their library.
_libraries: list[torch.library.Library] = []


class Signature(NamedTuple):
    names: tuple[str, ...]
    written: frozenset[str]
    tensors: frozenset[str]
    is_view: bool
    is_random: bool
    # Its output's shape depends on its input's values.
    is_data_dependent: bool
    takes_numbers_as_tensors: bool


def untraced(function: _Function) -> _Function:
    """Keep torch.compile out of a function and all that it calls, without importing the compiler."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


@cache
def _overload(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def operator(name: str) -> Kernel:
    """The operator itself, dispatched by its arguments."""
    call: Kernel = _overload(name)._op
    return call


def overloads(packet: str) -> list[str]:
    """Every form of an operator that the dispatcher knows: "add.Tensor", "add.out" and so on for "add"."""
    found = getattr(torch.ops.aten, packet).overloads() if hasattr(torch.ops.aten, packet) else []
    names = [packet if overload == "default" else f"{packet}.{overload}" for overload in found]
    return [name for name in names if _C._dispatch_has_kernel(f"aten::{name}")]


@cache
def signature(name: str) -> Signature:
    overload = _overload(name)
    arguments = overload._schema.arguments
    return Signature(
        names=tuple(one.name for one in arguments),
        written=frozenset(one.name for one in arguments if one.alias_info and one.alias_info.is_write),
        tensors=frozenset(one.name for one in arguments if str(one.type) == "Tensor"),
        is_view=overload.is_view,
        is_random=any(one.name == "generator" for one in arguments),
        is_data_dependent=torch.Tag.dynamic_output_shape in overload.tags,
        takes_numbers_as_tensors=_C._should_allow_numbers_as_tensors(name.partition(".")[0]),
    )


def is_decomposed(name: str) -> bool:
    """Whether torch breaks the operator into others before autograd sees it."""
    return bool(_C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", "CompositeImplicitAutograd"))


def cpu_operators() -> list[str]:
    """The operators that need a kernel from each backend. torch builds the others from these."""
    registered = _C._dispatch_get_registrations_for_dispatch_key("CPU")
    names = [name.removeprefix("aten::") for name in registered if name.startswith("aten::")]
    return [name for name in names if not is_decomposed(name)]


def metadata_kernel(name: str) -> Kernel:
    """The CPU's kernel, run on the device tensors themselves. Only for operators that touch no data."""
    redispatch = _overload(name)._handle.redispatch_boxed
    return lambda *args, **kwargs: redispatch(_CPU_KEYS, *args, **kwargs)


def _composite_keys(name: str) -> list[Any]:
    kinds = ("ImplicitAutograd", "ExplicitAutograd", "ExplicitAutogradNonFunctional")
    keys = [getattr(_C.DispatchKey, f"Composite{kind}") for kind in kinds]
    return [key for key in keys if _C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}", key)]


def is_composite(name: str) -> bool:
    """Whether torch can build the operator from others, before autograd or after."""
    return bool(_composite_keys(name))


def composite_kernel(name: str) -> Kernel:
    return partial(_overload(name)._op_dk, _composite_keys(name)[0])


@cache
def _library(namespace: str) -> Any:
    _libraries.append(torch.library.Library(namespace, "IMPL"))
    return _libraries[-1]


def register(name: str, key: str, kernel: Kernel) -> None:
    """Register a kernel that runs out of reach of the caller's torch function modes and of CPU autocast."""
    excluded = _HOST_AUTOCAST_KEYS | _DEVICE_AUTOCAST_KEYS if key == AUTOCAST else _HOST_AUTOCAST_KEYS

    def shielded(*args: Any, **kwargs: Any) -> Any:
        with _C.DisableTorchFunction(), _C._ExcludeDispatchKeyGuard(excluded):
            return kernel(*args, **kwargs)

    # Library.impl's own bookkeeping would triple the cost of a thousand registrations.
    _library("aten").m.impl(name, key, untraced(shielded), False)


def pass_through(key: str, name: str | None = None) -> None:
    """Make the dispatcher skip a key, for one operator or for all that have no kernel there."""
    if name is None:
        _library("_").fallback(torch.library.fallthrough_kernel, key)
    else:
        _library("aten").impl(name, torch.library.fallthrough_kernel, key)


def plain_torch() -> Any:
    """A context for host work outside a kernel, in which `with torch.device(...)` and the like do not apply."""
    return _C.DisableTorchFunction()
