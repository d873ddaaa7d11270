"""Device storages and tensors, made without an allocator.

A device storage owns no memory: its address is only a number, which nothing dereferences. torch keeps a
storage's Python object, attributes included, for as long as the storage lives, so an attribute ties the
simulated memory to it.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import torch

_C: Any = torch._C
_CPU_KEYS = _C.DispatchKeySet(_C.DispatchKey.CPU)
_set_storage = torch.ops.aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_DLPackDevice = ctypes.c_int32 * 2  # type and index; it follows the data pointer
_DLPACK_DEVICE_OFFSET = ctypes.sizeof(ctypes.c_void_p)
DLPACK_EXTENSION_DEVICE = 12
CPU = torch.device("cpu")
META = torch.device("meta")


class Layout(NamedTuple):
    """Where a tensor's elements lie in its storage, and how they are read."""

    dtype: torch.dtype
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "Layout":
        return cls(tensor.dtype, int(tensor.storage_offset()), tensor.shape, tensor.stride())

    def without_repeats(self) -> "Layout":
        """The same memory, with each expanded dimension cut to its one element, so that it can be written."""
        if 0 not in self.stride:
            return self
        size = tuple(length if step else min(length, 1) for length, step in zip(self.size, self.stride, strict=True))
        return self._replace(size=size)

    def storage_bytes(self) -> int:
        """The size of the smallest storage that holds it."""
        if 0 in self.size:
            return 0
        last = sum((length - 1) * step for length, step in zip(self.size, self.stride, strict=True))
        return (self.offset + last + 1) * self.dtype.itemsize


def device_storage(address: int, device: torch.device, nbytes: int) -> torch.UntypedStorage:
    storage: torch.UntypedStorage = _C._construct_storage_from_data_pointer(address, device, nbytes)
    return storage


def move_storage(storage: Any, address: int, nbytes: int) -> None:
    """Give a device storage another address and size. Its views follow, as after a real resize."""
    # A swap is refused unless the sizes are equal or one is zero.
    storage._swap_data_ptr_(device_storage(0, storage.device, 0))
    storage._swap_data_ptr_(device_storage(address, storage.device, nbytes))


@cache
def _empty_on_cpu(dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype, device=CPU)


def device_tensor(storage: torch.UntypedStorage, index: int, layout: Layout) -> torch.Tensor:
    # Only DLPack gives a tensor on an index other than 0: export a CPU one, relabel it, and import it.
    capsule = _C._to_dlpack(_empty_on_cpu(layout.dtype))
    label = _DLPackDevice.from_address(_capsule_pointer(capsule, b"dltensor") + _DLPACK_DEVICE_OFFSET)
    label[0], label[1] = DLPACK_EXTENSION_DEVICE, index
    tensor: torch.Tensor = _C._from_dlpack(capsule)
    point_at(tensor, storage, layout)
    return tensor


def point_at(tensor: torch.Tensor, storage: torch.UntypedStorage, layout: Layout) -> None:
    """Change a device tensor's storage and layout. The CPU's kernel will do, since it reads no data."""
    _set_storage(_CPU_KEYS, tensor, storage, layout.offset, layout.size, layout.stride)


def host_tensor(storage: torch.UntypedStorage, layout: Layout) -> torch.Tensor:
    empty = torch.empty(0, dtype=layout.dtype, device=CPU)
    return empty.set_(storage, layout.offset, layout.size, layout.stride)


def copy_lazy_signs(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Carry over the flags by which a view is conjugated or negated when it is read."""
    if source.is_conj():
        _C._set_conj(target, True)
    if source.is_neg():
        _C._set_neg(target, True)
    return target


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._is_view()
