"""A caching allocator's addresses and counters. The bytes themselves live elsewhere."""

from bisect import bisect_left
from collections import deque

import torch

from torchvet.sim import devices, timeline

MIB = 2**20
CAPACITY = 1024 * MIB
ROUNDING = 512
# Memory is taken from the driver, and given back, in pages.
PAGE = 2 * MIB
# Small blocks have a pool of their own, so that they do not keep the pages of large ones reserved.
SMALL = MIB
# A pool has many more addresses than the device has bytes, so that it never runs out of them first.
POOL_SPAN = 16 * CAPACITY
ADDRESS_SPAN = PAGE + 2 * POOL_SPAN


def rounded(nbytes: int) -> int:
    return -(-nbytes // ROUNDING) * ROUNDING


def _pages(start: int, end: int) -> range:
    return range(start // PAGE, (end - 1) // PAGE + 1)


class _Pool:
    """A range of addresses, handed out lowest first."""

    def __init__(self, start: int) -> None:
        self.holes = [(start, start + POOL_SPAN)]

    def take(self, size: int) -> int | None:
        for place, (start, end) in enumerate(self.holes):
            if end - start >= size:
                self.holes[place : place + 1] = [(start + size, end)] if end - start > size else []
                return start
        return None

    def give_back(self, start: int, size: int) -> None:
        end = start + size
        first = last = bisect_left(self.holes, (start, end))
        if first > 0 and self.holes[first - 1][1] == start:
            first -= 1
            start = self.holes[first][0]
        if last < len(self.holes) and self.holes[last][0] == end:
            end = self.holes[last][1]
            last += 1
        self.holes[first:last] = [(start, end)]

    def is_free(self, page: int) -> bool:
        return any(start <= page * PAGE and (page + 1) * PAGE <= end for start, end in self.holes)


class Allocator:
    def __init__(self, index: int) -> None:
        self.index = index
        self.capacity = CAPACITY
        self.fraction = 1.0
        self.peak_allocated = 0
        self.peak_reserved = 0
        # Bytes that the process holds on the device outside the allocator: only the driver sees them.
        self.unmanaged = 0
        self._allocated = 0
        self._pages: set[int] = set()
        self._small = _Pool(PAGE)  # address 0 is for empty storages
        self._large = _Pool(PAGE + POOL_SPAN)
        self._freed: deque[tuple[int, int]] = deque()
        self._in_use: deque[tuple[int, int, timeline.Clock]] = deque()

    def allocate(self, nbytes: int) -> int:
        """Book a block, and return its address."""
        size = rounded(nbytes)
        with devices.lock:
            self._settle()
            address = self._place(size)
            if address is None:
                self._release_free_pages()
                address = self._place(size)
            if address is None:
                raise self.out_of_memory(f"{size / MIB:.2f} MiB")
            self._allocated += size
            self.peak_allocated = max(self.peak_allocated, self._allocated)
            self.peak_reserved = max(self.peak_reserved, len(self._pages) * PAGE)
            return address

    def free(self, address: int, nbytes: int) -> None:
        # Finalizers run at any moment, even inside `allocate`, so this only leaves a note.
        self._freed.append((address, rounded(nbytes)))

    def free_after(self, address: int, nbytes: int, position: timeline.Clock) -> None:
        """Free a block once the host has seen that position complete."""
        self._in_use.append((address, nbytes, position))

    def allocated(self) -> int:
        with devices.lock:
            self._settle()
            return self._allocated

    def reserved(self) -> int:
        return len(self._pages) * PAGE

    def held(self) -> int:
        """What the driver has given to this process."""
        return len(self._pages) * PAGE + self.unmanaged

    def reset_peaks(self) -> None:
        self.peak_allocated, self.peak_reserved = self.allocated(), self.reserved()

    def empty_cache(self) -> None:
        with devices.lock:
            self._settle()
            self._release_free_pages()

    def out_of_memory(self, request: str) -> Exception:
        return torch.OutOfMemoryError(
            f"sim out of memory. Tried to allocate {request}. Device {self.index} has a capacity of"
            f" {self.capacity / MIB:.0f} MiB, of which {self._limit() / MIB:.0f} MiB is allowed"
            f" and {self._allocated / MIB:.2f} MiB is allocated."
        )

    def _limit(self) -> int:
        return min(int(self.capacity * self.fraction), self.capacity - self.unmanaged)

    def _pool(self, size: int) -> _Pool:
        return self._small if size <= SMALL else self._large

    def _place(self, size: int) -> int | None:
        pool = self._pool(size)
        address = pool.take(size)
        if address is None:
            return None
        new_pages = [page for page in _pages(address, address + size) if page not in self._pages]
        if new_pages and (len(self._pages) + len(new_pages)) * PAGE > self._limit():
            pool.give_back(address, size)
            return None
        self._pages.update(new_pages)
        return address

    def _settle(self) -> None:
        for _ in range(len(self._in_use)):
            address, nbytes, position = self._in_use.popleft()
            if timeline.is_complete(position):
                self.free(address, nbytes)
            else:
                self.free_after(address, nbytes, position)
        while self._freed:
            address, size = self._freed.popleft()
            self._allocated -= size
            self._pool(size).give_back(address, size)

    def _release_free_pages(self) -> None:
        self._pages = {page for page in self._pages if not (self._small.is_free(page) or self._large.is_free(page))}


allocators = [Allocator(index) for index in range(devices.COUNT)]
