"""Replacements for the torch functions that would reach the missing C++ allocator or the one-device guard."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch.utils._device import _device_constructors

from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import untraced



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


def override_default_index(current: Callable[[], int]) -> None:
    """Make a device without an index mean the current one, where torch would ask the guard and get 0."""

    def indexed(value: Any) -> Any:
        is_unindexed = isinstance(value, str | torch.device) and str(value) == DEVICE_TYPE
        return torch.device(DEVICE_TYPE, current()) if is_unindexed else value

    def with_index(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        @untraced
        def call(*args: Any, **kwargs: Any) -> Any:
            if not current():
                return function(*args, **kwargs)
            return function(*map(indexed, args), **{name: indexed(value) for name, value in kwargs.items()})

        return call

    _device_constructors()  # cached now, it names the originals, which `with torch.device(...)` will see
    for owner, names in ((torch, ("tensor", "as_tensor", "asarray")), (torch.Tensor, ("to", "new_tensor"))):
        for name in names:
            setattr(owner, name, with_index(getattr(owner, name)))


def override_record_stream(record: Callable[[torch.Tensor, Any], None]) -> None:
    """torch's own method accepts only streams that were made in C++."""
    elsewhere = torch.Tensor.record_stream

    def record_stream(tensor: torch.Tensor, stream: Any) -> None:
        (record if tensor.device.type == DEVICE_TYPE else elsewhere)(tensor, stream)

    torch.Tensor.record_stream = record_stream  # type: ignore[method-assign, assignment]


def on_autocast_exit(callback: Callable[[], None]) -> None:
    """Call back whenever torch clears its own cache of cast weights."""
    clear = torch.clear_autocast_cache

    @wraps(clear)
    @untraced
    def clear_both() -> None:
        clear()
        callback()

    torch.clear_autocast_cache = clear_both
