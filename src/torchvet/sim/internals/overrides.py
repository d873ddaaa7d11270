"""Replacements for the torch functions that would reach the missing C++ allocator or the one-device guard."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.utils import _device as default_device

from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import untraced
from torchvet.sim.internals.tensors import DLPACK_EXTENSION_DEVICE


def override_storage(
    *,
    allocate: Callable[[torch.device, int], torch.UntypedStorage],
    resize: Callable[[torch.UntypedStorage, int], None],
) -> None:
    """Make device storages constructible and resizable, which deepcopy, pickle and torch.load need."""
    storage_class: Any = torch.UntypedStorage
    base: Any = torch._C.StorageBase

    def construct(cls: type, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != DEVICE_TYPE:
            return base.__new__(cls, *args, **kwargs)
        if not args or isinstance(args[0], int):
            return allocate(torch.device(device), args[0] if args else 0)
        content = base.__new__(cls, *args)
        return allocate(torch.device(device), content.nbytes()).copy_(content)

    def replace(name: str, on_device: Callable[..., Any]) -> None:
        elsewhere = getattr(base, name)

        def method(storage: Any, *args: Any) -> Any:
            return (on_device if storage.device.type == DEVICE_TYPE else elsewhere)(storage, *args)

        setattr(storage_class, name, method)

    def resize_(storage: Any, nbytes: int) -> Any:
        resize(storage, nbytes)
        return storage

    def read_file(storage: Any, *args: Any) -> Any:
        return storage.copy_(storage_class(storage.nbytes())._set_from_file(*args))

    storage_class.__new__ = staticmethod(construct)
    replace("new", lambda storage: allocate(storage.device, 0))
    replace("resize_", resize_)
    replace("_write_file", lambda storage, *args: storage.cpu()._write_file(*args))
    replace("_set_from_file", read_file)


def _default_device() -> str | None:
    """What `with torch.device(...)` or `torch.set_default_device` was last given."""
    modes = torch.overrides._get_current_function_mode_stack()
    defaults = [str(mode.device) for mode in modes if isinstance(mode, default_device.DeviceContext)]
    return defaults[-1] if defaults else None


def override_new() -> None:
    """`Tensor.new` and `new_tensor` rely on the guard to stay on their tensor's device."""

    def staying(construct: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
        @wraps(construct)
        @untraced
        def call(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
            if tensor.device.type != DEVICE_TYPE or kwargs.get("device") is not None:
                return construct(tensor, *args, **kwargs)
            if construct.__name__ == "new":
                args = args or (0,)  # without a size it ignores the device
                if isinstance(args[0], torch.Tensor | torch.UntypedStorage | torch.TypedStorage):
                    return construct(tensor, *args, **kwargs)  # an alias, which takes no device
            return construct(tensor, *args, **{**kwargs, "device": tensor.device})

        return call

    for name in ("new", "new_tensor"):
        setattr(torch.Tensor, name, staying(getattr(torch.Tensor, name)))


def override_default_index(current: Callable[[], int]) -> None:
    """Make a device without an index mean the current one, where torch would ask the guard and get 0."""

    def indexed(value: Any) -> Any:
        is_unindexed = isinstance(value, str | torch.device) and str(value) == DEVICE_TYPE
        return torch.device(DEVICE_TYPE, current()) if is_unindexed else value

    def with_index(function: Callable[..., Any], *, follows_default: bool) -> Callable[..., Any]:
        @wraps(function)
        @untraced
        def call(*args: Any, **kwargs: Any) -> Any:
            if not current():
                return function(*args, **kwargs)
            if follows_default and _default_device() == DEVICE_TYPE:
                kwargs.setdefault("device", DEVICE_TYPE)
            return function(*map(indexed, args), **{name: indexed(value) for name, value in kwargs.items()})

        return call

    # Cached now, this set holds the originals, which are what `with torch.device(...)` will be shown.
    default_device._device_constructors()
    for owner, names in ((torch, ("tensor", "as_tensor", "asarray")), (torch.Tensor, ("to", "new_tensor"))):
        for name in names:
            setattr(owner, name, with_index(getattr(owner, name), follows_default=owner is torch))
    # A parameter without a size yet allows only the methods that torch has listed.
    torch.nn.parameter.UninitializedTensorMixin._allowed_methods.append(torch.Tensor.to)  # type: ignore[attr-defined]


def override_generator(create: Callable[[torch.device], torch.Generator]) -> None:
    """torch asks C++ hooks for a device's generator, and its class cannot be patched, so a stand-in takes its name."""
    real: Any = torch.Generator

    class StandsIn(type(real)):  # type: ignore[misc]
        def __call__(cls, device: Any = "cpu") -> Any:
            return create(torch.device(device)) if torch.device(device).type == DEVICE_TYPE else real(device)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, real)

    vars(torch)["Generator"] = StandsIn("Generator", (real,), {"__module__": "torch"})  # where pickle looks


def override_runtime_class(name: str, own: type, create: Callable[..., object]) -> None:
    """Make `torch.Stream` or `torch.Event` give the device's own class. `create` takes the device first."""
    real: Any = getattr(torch, name)

    class StandsIn(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            if cls is not stand_in:  # a subclass that was defined later
                return super().__call__(*args, **kwargs)
            device = args[0] if args else kwargs.get("device")
            is_other = not isinstance(device, int | None) and torch.device(device).type != DEVICE_TYPE
            return (real if is_other or "stream_id" in kwargs else create)(*args, **kwargs)

        def __instancecheck__(cls, instance: object) -> bool:
            return isinstance(instance, (real, own)) if cls is stand_in else super().__instancecheck__(instance)

    stand_in = vars(torch)[name] = StandsIn(name, (real,), {"__module__": "torch"})


def override_from_dlpack() -> None:
    """torch would give the tensor a new storage at the same address, which has no memory behind it here."""
    elsewhere, locate = vars(torch)["from_dlpack"], torch.Tensor.__dlpack_device__

    def dlpack_device(tensor: torch.Tensor) -> Any:
        return (DLPACK_EXTENSION_DEVICE, tensor.device.index) if tensor.device.type == DEVICE_TYPE else locate(tensor)

    @wraps(elsewhere)
    def from_dlpack(source: Any, **options: Any) -> Any:
        is_own = isinstance(source, torch.Tensor) and source.device.type == DEVICE_TYPE
        return source.detach() if is_own and not options else elsewhere(source, **options)

    torch.Tensor.__dlpack_device__ = dlpack_device  # type: ignore[method-assign, assignment]
    vars(torch)["from_dlpack"] = vars(torch.utils.dlpack)["from_dlpack"] = from_dlpack


def override_record_stream(record: Callable[[torch.Tensor, Any], None]) -> None:
    """torch's own method accepts only streams that were made in C++."""
    elsewhere = torch.Tensor.record_stream

    def record_stream(tensor: torch.Tensor, stream: Any) -> None:
        (record if tensor.device.type == DEVICE_TYPE else elsewhere)(tensor, stream)

    torch.Tensor.record_stream = record_stream  # type: ignore[method-assign, assignment]


def print_without_float64() -> None:
    """torch works out how to format a tensor in float64, on the tensor's own device."""
    printing: Any = torch._tensor_str
    widen = printing.tensor_totype
    printing.tensor_totype = lambda tensor: widen(tensor.cpu() if tensor.device.type == DEVICE_TYPE else tensor)


def on_autocast_exit(callback: Callable[[], None]) -> None:
    """Call back whenever torch clears its own cache of cast weights."""
    clear = torch.clear_autocast_cache

    @wraps(clear)
    @untraced
    def clear_both() -> None:
        clear()
        callback()

    torch.clear_autocast_cache = clear_both
