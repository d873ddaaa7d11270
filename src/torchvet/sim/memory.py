"""Device memory: blocks of bytes, the writes to them that are still under way, and tensors on them."""

import math
import os
import sys
from typing import Any, NamedTuple

import torch

from torchvet.sim import devices, profiles, timeline
from torchvet.sim.allocator import MIB, allocators
from torchvet.sim.internals import tensors
from torchvet.sim.internals.dispatch import plain_torch, untraced
from torchvet.sim.internals.tensors import Layout
from torchvet.sim.storage import HeapBacking

# Memory that nothing has written reads as NaN in floating dtypes, and as -1 in signed integers.
GARBAGE = 0xFF
# Beyond these limits old values are not kept: a racing read finds garbage, or some of the newer values.
LARGEST_SNAPSHOT = 32 * MIB
PENDING_WRITES = 8

backing = HeapBacking()


class PendingWrite(NamedTuple):
    """A write that the host has not waited for, and what is needed to hide it."""

    queue: timeline.Queue
    epoch: int
    # None is the whole block.
    region: Layout | None
    # None is garbage.
    old_values: torch.Tensor | None


class Block:
    """The memory behind one device storage. It is freed when that storage dies."""

    def __init__(self, index: int, nbytes: int) -> None:
        self.nbytes = 0  # for the finalizer, should the allocation fail
        self.index = index
        self.allocator = allocators[index]
        self.address = self.allocator.allocate(nbytes) if nbytes else 0
        self.nbytes = nbytes
        # None until first used, so that filling a device with empty tensors costs the host nothing.
        self.content: torch.UntypedStorage | None = None
        self.pending: list[PendingWrite] = []
        # The queues that were named to `record_stream`.
        self.users: set[timeline.Queue] = set()

    @untraced
    def __del__(self) -> None:
        if self.nbytes:
            if self.users:
                self.allocator.free_after(self.address, self.nbytes, {user: user.last_epoch for user in self.users})
            else:
                self.allocator.free(self.address, self.nbytes)

    def latest(self) -> torch.UntypedStorage:
        """The bytes as they will be when all queued work is complete."""
        if self.content is None:
            self.content = backing.new(self.index, self.address, self.nbytes)
            fill_with_garbage(self.content)
        return self.content

    def seen_from(self, queue: timeline.Queue) -> torch.UntypedStorage:
        """The bytes as work queued now finds them: a copy, if it races with some write."""
        hidden = [write for write in self.pending if not queue.sees(write.queue, write.epoch)]
        if not hidden:
            return self.latest()
        stale: torch.UntypedStorage = self.latest().clone()
        for write in reversed(hidden):
            if write.region is None:
                fill_with_garbage(stale)
            else:
                old = garbage(write.region.dtype) if write.old_values is None else write.old_values
                tensors.host_tensor(stale, write.region).copy_(old)
        return stale

    def before_write(self, queue: timeline.Queue, region: Layout) -> None:
        """Keep what a write is about to replace."""
        region = region.without_repeats()
        pending = self.pending = [one for one in self.pending if not timeline.host_sees(one.queue, one.epoch)]
        if any(one.queue is queue and one.epoch == queue.epoch and one.region in (None, region) for one in pending):
            return
        if 0 in region.size or region.storage_bytes() > self.nbytes:
            return
        old_values = None
        if self.content is not None and math.prod(region.size) * region.dtype.itemsize <= LARGEST_SNAPSHOT:
            old_values = tensors.host_tensor(self.content, region).clone()
        if len(pending) >= PENDING_WRITES:
            del pending[1]  # the oldest says the most: it has what was there before them all
        pending.append(PendingWrite(queue, queue.epoch, region, old_values))


def fill_with_garbage(storage: Any) -> None:
    storage.fill_(GARBAGE)


def garbage(dtype: torch.dtype) -> torch.Tensor:
    return torch.full((dtype.itemsize,), GARBAGE, dtype=torch.uint8, device=tensors.CPU).view(dtype)[0]


def block_of(storage: Any) -> Block:
    block: Block | None = getattr(storage, "sim_block", None)
    if block is None:
        raise NotImplementedError("sim cannot use a storage that it did not allocate, such as a slice of one")
    return block


def _storage_on(block: Block) -> torch.UntypedStorage:
    storage = tensors.device_storage(block.address, devices.at(block.index), block.nbytes)
    vars(storage)["sim_block"] = block
    return storage


def new_storage(device: devices.DeviceLike, nbytes: int) -> torch.UntypedStorage:
    return _storage_on(Block(devices.index_of(device), nbytes))


def resize_storage(storage: torch.UntypedStorage, nbytes: int) -> None:
    """Move a storage to a block of another size, with the bytes that fit."""
    devices.refuse_if_forked()
    with devices.lock, plain_torch():
        old = block_of(storage)
        new = Block(old.index, nbytes)
        if old.content is not None and (kept := min(old.nbytes, nbytes)):
            region = Layout(torch.uint8, 0, (kept,), (1,))
            tensors.host_tensor(new.latest(), region).copy_(tensors.host_tensor(old.content, region))
        tensors.move_storage(storage, new.address, nbytes)
        vars(storage)["sim_block"] = new


def lay_out(tensor: torch.Tensor, storage: torch.UntypedStorage, layout: Layout) -> None:
    """Point a device tensor at a storage, which grows if it must."""
    if (needed := layout.storage_bytes()) > storage.nbytes():
        resize_storage(storage, needed)
    tensors.point_at(tensor, storage, layout)


def admit(dtype: torch.dtype) -> None:
    """Treat a dtype that the profile lacks as such hardware does."""
    profile = profiles.active()
    name = str(dtype).removeprefix("torch.")
    if name in profile.refused_dtypes:
        raise NotImplementedError(f"the sim device does not support {name}")
    if name in profile.fatal_dtypes:
        print(f"sim: fatal error: invalid or unsupported data type {name}", file=sys.stderr, flush=True)
        os.abort()


def empty(index: int, layout: Layout) -> torch.Tensor:
    admit(layout.dtype)
    return tensors.device_tensor(_storage_on(Block(index, layout.storage_bytes())), index, layout)


def adopt(queue: timeline.Queue, content: torch.UntypedStorage) -> torch.UntypedStorage:
    """A device storage that holds the result of work on this queue."""
    block = Block(queue.index, content.nbytes())
    block.content = backing.adopt(block.index, block.address, content)
    if profiles.active().full_runtime:
        block.pending.append(PendingWrite(queue, queue.epoch, None, None))
    return _storage_on(block)
