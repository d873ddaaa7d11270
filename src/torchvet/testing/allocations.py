"""Known allocations, and readings of a device's memory that nothing else disturbs."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from torchvet.backend.contract import Backend
from torchvet.checks import unsupported
from torchvet.testing.timing import undisturbed
from torchvet.worker.link import tick

KB, MB = 2**10, 2**20


class Memory:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.device = backend.device(backend.index)

    def block(self, nbytes: int, value: float = 1.0) -> torch.Tensor:
        """Written and complete, since some devices take memory only then."""
        block = torch.full((nbytes // 4,), value, dtype=torch.float32, device=self.device)
        self._backend.synchronize(block)
        tick()
        return block

    def settle(self) -> None:
        self._backend.synchronize()
        gc.collect()
        self._backend.synchronize()

    def release(self) -> None:
        """Empty the cache, where there is a way to."""
        self.settle()
        if release := self._backend.cache_release():
            release()
            self._backend.synchronize()

    def part(self, name: str) -> Callable[[torch.device], object]:
        """A field of `MemoryStats`. Without it the check is `unsupported`."""
        part: Callable[[torch.device], object] | None = getattr(self._backend.memory_stats(), name, None)
        return part or unsupported(f"the backend's memory statistics have no {name}")

    def read(self, name: str = "allocated") -> int:
        self.settle()
        value = self.part(name)(self.device)
        assert isinstance(value, int), f"{name} is {value!r}, not a number of bytes"
        return value

    def held(self) -> dict[str, int]:
        """Each figure that the backend has for live tensors and the cache together."""
        stats, driver = self._backend.memory_stats(), self._backend.driver_memory()
        readers = {"reserved memory": stats and stats.reserved, "the driver's figure": driver}
        self.settle()
        return {name: read(self.device) for name, read in readers.items() if read}


@contextmanager
def quiet_memory(backend: Backend) -> Iterator[Memory]:
    """Starts and ends with an empty cache, whose blocks may be larger than what is asked for."""
    memory = Memory(backend)
    with undisturbed():
        memory.block(KB)  # what the first kernel sets up is not the check's
        memory.release()
        yield memory
        memory.release()


def most_for(nbytes: int) -> int:
    """What a sound allocator may book for a block, with its rounding."""
    return nbytes * 3 // 2 + 2 * MB
