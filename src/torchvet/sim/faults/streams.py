"""Faults in streams, events and synchronisation."""

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from torchvet.sim import copies, launch, memory, streams, timeline
from torchvet.sim.allocator import MIB
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel
from torchvet.sim.streams import Event, Stream


def _ordering(*waits: str) -> tuple[str, ...]:
    return tuple(f"test_a_wait_orders_two_streams[{wait}]" for wait in waits)


@fault(
    "lost-wait-stream",
    area="streams",
    aims=(*_ordering("wait_stream"), "test_waits_carry*", "*_for_several", "test_copies_on_a_side*", "test_any_well*"),
)
def lost_wait_stream() -> None:
    """`Stream.wait_stream` does not wait."""
    kit.disable(Stream, "wait_stream")


@fault(
    "lost-wait-event",
    area="streams",
    aims=(*_ordering("wait_event", "event.wait*"), "test_one_event_holds*", "test_a_double_buffered*"),
)
def lost_wait_event() -> None:
    """A stream does not wait for an event, whichever of the two is asked."""
    kit.disable(Stream, "wait_event")
    kit.disable(Event, "wait")


@fault("no-op-synchronize", area="streams", aims=("test_downloads_are_complete*", "test_an_event_is_complete*"))
def no_op_synchronize() -> None:
    """Synchronizing a device returns at once."""
    kit.disable(timeline, "complete_device")


@fault("synchronize-skips-side-streams", area="streams", aims=_ordering("synchronize"))
def synchronize_skips_side_streams() -> None:
    """Synchronizing a device waits only for its current stream."""

    @kit.wrap(timeline, "complete_device")
    def _(original: Callable[[int], None], index: int) -> None:
        timeline.complete(timeline.current_queue(index).position())


@fault("synchronize-only-submits", area="streams", aims=("test_synchronize_leaves_no_work_behind",))
def synchronize_only_submits() -> None:
    """Synchronize returns with most of the work still running, so answers are right and timings are not."""
    running: list[float] = []

    @kit.wrap_kernel("mm")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        began = time.perf_counter()
        result = original(*args, **kwargs)
        running.append(time.perf_counter() - began)
        return result

    @kit.wrap(copies, "download")
    def _(original: Kernel, *args: Any) -> None:
        time.sleep(3 * sum(running))
        running.clear()
        original(*args)


@fault(
    "host-waits-for-the-default-stream",
    area="streams",
    aims=_ordering("stream.synchronize", "stream.query"),
)
def host_waits_for_the_default_stream() -> None:
    """A stream's `synchronize` and `query` go to the default stream."""

    @kit.wrap(Stream, "synchronize", "query")
    def _(original: Kernel, stream: Stream) -> Any:
        return original(streams.default_stream(stream.device))


@fault("event-query-always-true", area="streams", aims=(*_ordering("event.query"), "test_an_event_tells*[query]"))
def event_query_always_true() -> None:
    """An event says that it is complete while the work before it is still queued."""
    kit.disable(Event, "query", result=True)


@fault(
    "no-op-event-synchronize",
    area="streams",
    aims=(*_ordering("event.synchronize"), "test_an_event_tells*[synchronize]"),
)
def no_op_event_synchronize() -> None:
    """Synchronizing an event returns at once."""
    kit.disable(Event, "synchronize")


@fault("event-keeps-its-first-record", area="streams", aims=("test_an_event_can_be_recorded_again",))
def event_keeps_its_first_record() -> None:
    """Recording an event for the second time does nothing."""

    @kit.wrap(Event, "record")
    def _(original: Kernel, event: Event, stream: Stream | None = None) -> None:
        if event.device is None:
            original(event, stream)


@fault(
    "negative-elapsed-time",
    area="streams",
    aims=("test_elapsed_time_is_never_negative",),
    report="https://github.com/pytorch/pytorch/pull/196395",
)
def negative_elapsed_time() -> None:
    """Of two events with no work between them, the second is timed as the earlier."""

    @kit.wrap(Event, "elapsed_time")
    def _(original: Callable[[Event, Event], float], start: Event, end: Event) -> float:
        elapsed = original(start, end)
        return -elapsed if start.position == end.position else elapsed


@fault("elapsed-time-in-seconds", area="streams", aims=("test_elapsed_time_agrees_with_the_clock",))
def elapsed_time_in_seconds() -> None:
    """The time between events comes in seconds, not in milliseconds."""
    kit.wrap(Event, "elapsed_time")(lambda original, start, end: original(start, end) / 1000)


@fault("record-stream-ignored", area="streams", aims=("test_record_stream*",))
def record_stream_ignored() -> None:
    """`record_stream` does nothing, so memory is handed out again while another stream needs it."""
    kit.disable(torch.Tensor, "record_stream")


@fault("stream-context-restores-the-default", area="streams", aims=("test_a_stream_context_selects*",))
def stream_context_restores_the_default() -> None:
    """Leaving a stream context selects the default stream, not the one before."""

    @kit.wrap(kit.device_module(), "stream")
    @contextmanager
    def _(original: Kernel, stream: Stream) -> Iterator[None]:
        with original(stream):
            yield
        timeline.make_current(timeline.default_queues[stream.device_index])


@fault("one-current-stream-for-all", area="streams", aims=("test_each_*_has_its_own_current_stream",))
def one_current_stream_for_all() -> None:
    """The current stream is one global, shared by all threads and devices."""
    state = SimpleNamespace(queue=timeline.default_queues[0])
    kit.wrap(timeline, "current_queue")(lambda original, index: state.queue)
    kit.wrap(timeline, "make_current")(lambda original, queue: setattr(state, "queue", queue))


@fault("kernels-ignore-the-current-stream", area="streams", aims=("test_work_keeps_its_own_stream_busy",))
def kernels_ignore_the_current_stream() -> None:
    """Streams can be made and selected, but all work goes to the default one."""

    @kit.wrap(launch.Launch, "__init__")
    def _(original: Kernel, work: launch.Launch, index: int) -> None:
        with streams.stream(streams.default_stream(index)):
            original(work, index)


@fault("convolution-on-the-default-stream", area="streams", aims=("test_operators_run_on_the_current_stream",))
def convolution_on_the_default_stream() -> None:
    """The convolution library is never told the current stream."""

    @kit.wrap_operator("convolution")
    def _(original: Kernel, images: torch.Tensor, *args: Any) -> Any:
        with streams.stream(streams.default_stream(images.device)):
            return original(images, *args)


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


@fault("pending-event-ignores-a-new-record", area="streams", aims=("test_any_sequence_of_event_calls_*",))
def pending_event_ignores_a_new_record() -> None:
    """Recording an event does nothing while its last record is still pending."""

    @kit.wrap(Event, "record")
    def _(original: Kernel, event: Event, stream: Stream | None = None) -> None:
        if timeline.is_complete(event.position):
            original(event, stream)
