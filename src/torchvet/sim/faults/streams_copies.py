"""Faults in the order of copies and kernels on one queue."""

import weakref
from typing import Any

import torch
from torch import Tensor

from torchvet.sim import copies, memory, streams, timeline
from torchvet.sim.allocator import MIB
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "upload-reads-freed-memory",
    area="streams",
    aims=("test_an_upload_outlives_its_source", "dataloader::test_batches_reach_the_device[no-workers]"),
    report="https://github.com/pytorch/pytorch/issues/189690",
)
def upload_reads_freed_memory() -> None:
    """A non-blocking upload does not keep its source alive, and delivers junk if that is dropped first."""

    def spoil(content: torch.UntypedStorage, queue: timeline.Queue, epoch: int) -> None:
        if not timeline.host_sees(queue, epoch):
            memory.fill_with_garbage(content)

    @kit.wrap(copies, "upload")
    def _(original: Kernel, target: Tensor, source: Tensor, non_blocking: bool) -> None:
        original(target, source, non_blocking)
        if non_blocking:
            queue = timeline.current_queue(target.device.index)
            content = kit.host_view(target).untyped_storage()
            weakref.finalize(source.untyped_storage(), spoil, content, queue, queue.last_epoch)


@fault("large-blocking-upload-reads-late", area="streams", aims=("test_a_blocking_upload_is_done*",))
def large_blocking_upload_reads_late() -> None:
    """A blocking upload of over 1 MiB returns before it has read its source."""
    late: list[tuple[Tensor, Tensor]] = []

    @kit.wrap(copies, "upload")
    def _(original: Kernel, target: Tensor, source: Tensor, non_blocking: bool) -> None:
        original(target, source, non_blocking)
        if source.nbytes > MIB:
            late.append((kit.host_view(target), source))

    @kit.wrap(copies, "download")
    def _(original: Kernel, *args: Any) -> None:
        while late:
            Tensor.copy_(*late.pop())
        original(*args)


@fault(
    "copy-engine-is-unordered",
    area="streams",
    aims=("test_an_upload_keeps_its_place*", "test_reading_back_waits*"),
)
def copy_engine_is_unordered() -> None:
    """Transfers of over 1 MiB go to a queue of their own, which neither waits for kernels nor is waited for."""
    engine = streams.Stream(0)

    @kit.wrap(copies, "upload", "download")
    def _(original: Kernel, target: Tensor, source: Tensor, non_blocking: bool) -> None:
        with streams.stream(engine if source.nbytes > MIB else None):
            original(target, source, non_blocking)


@fault(
    "scalar-writes-share-a-buffer",
    area="streams",
    aims=("test_writes_in_a_row*",),
    report="https://github.com/pytorch/pytorch/issues/122016",
)
def scalar_writes_share_a_buffer() -> None:
    """A write to one element picks up the value of the next such write, if that follows with no wait between."""
    previous: list[Tensor] = []

    @kit.wrap_kernel("fill_")
    def _(original: Kernel, target: Tensor, value: Any) -> Any:
        if not target.dim():
            for earlier in previous:
                earlier.fill_(value)
            previous[:] = [target]
        return original(target, value)

    @kit.wrap(timeline, "complete")
    def _(original: Kernel, position: timeline.Clock) -> None:
        previous.clear()
        original(position)


@fault("full-queue-drops-a-kernel", area="streams", aims=("test_a_long_queue_runs_in_order",))
def full_queue_drops_a_kernel() -> None:
    """The 64th in-place update to be queued without a wait is lost."""
    queued: list[None] = []

    @kit.wrap_kernel("add_", "sub_")
    def _(original: Kernel, target: Tensor, *args: Any, **kwargs: Any) -> Any:
        queued.append(None)
        return target if len(queued) == 64 else original(target, *args, **kwargs)

    @kit.wrap(timeline, "complete")
    def _(original: Kernel, position: timeline.Clock) -> None:
        queued.clear()
        original(position)
