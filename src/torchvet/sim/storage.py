"""Where a device's bytes really live."""

import ctypes
import mmap
import os

import torch

from torchvet.sim import allocator, devices
from torchvet.sim.internals.tensors import CPU


class HeapBacking:
    """Ordinary host memory."""

    def new(self, index: int, address: int, nbytes: int) -> torch.UntypedStorage:
        return torch.empty(nbytes, dtype=torch.uint8, device=CPU).untyped_storage()

    def adopt(self, index: int, address: int, content: torch.UntypedStorage) -> torch.UntypedStorage:
        """Bytes equal to `content`, which the caller has no more use for."""
        return content

    def after_launch(self) -> None:
        """Called when an operator has finished."""


class HiddenBacking(HeapBacking):
    """An anonymous file for each device. Its pages count as this process's only while they are mapped in."""

    def __init__(self) -> None:
        self._mappings = [self._map_file() for _ in range(devices.COUNT)]
        self._trim_heap = getattr(ctypes.CDLL(None), "malloc_trim", None)
        self._untrimmed = 0

    @staticmethod
    def is_possible() -> bool:
        return hasattr(os, "memfd_create") and hasattr(mmap, "MADV_DONTNEED")

    @staticmethod
    def _map_file() -> mmap.mmap:
        descriptor = os.memfd_create("sim-device-memory")  # type: ignore[attr-defined, unused-ignore]
        try:
            os.ftruncate(descriptor, allocator.ADDRESS_SPAN)  # sparse
            return mmap.mmap(descriptor, allocator.ADDRESS_SPAN)
        finally:
            os.close(descriptor)

    def new(self, index: int, address: int, nbytes: int) -> torch.UntypedStorage:
        if not nbytes:
            return super().new(index, address, nbytes)
        return torch.frombuffer(
            self._mappings[index], dtype=torch.uint8, count=nbytes, offset=address
        ).untyped_storage()

    def adopt(self, index: int, address: int, content: torch.UntypedStorage) -> torch.UntypedStorage:
        storage = self.new(index, address, content.nbytes())
        storage.copy_(content)
        self._untrimmed += content.nbytes()
        return storage

    def after_launch(self) -> None:
        for mapping in self._mappings:
            mapping.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined, unused-ignore]
        # Results pass through the heap, and glibc would keep the holes that they leave there resident.
        if self._trim_heap and self._untrimmed > allocator.MIB:
            self._trim_heap(0)
            self._untrimmed = 0
