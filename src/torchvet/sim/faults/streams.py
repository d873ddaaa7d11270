"""Faults in streams, events and synchronisation."""

from collections.abc import Callable

from torchvet.sim import timeline
from torchvet.sim.faults import fault, kit
from torchvet.sim.streams import Event, Stream


@fault("lost-wait-stream", area="streams")
def lost_wait_stream() -> None:
    """`Stream.wait_stream` does not wait."""
    kit.disable(Stream, "wait_stream")


@fault("lost-wait-event", area="streams")
def lost_wait_event() -> None:
    """A stream does not wait for an event, whichever of the two is asked."""
    kit.disable(Stream, "wait_event")
    kit.disable(Event, "wait")


@fault("no-op-synchronize", area="streams")
def no_op_synchronize() -> None:
    """Synchronizing a device returns at once."""
    kit.disable(timeline, "complete_device")


@fault("synchronize-skips-side-streams", area="streams")
def synchronize_skips_side_streams() -> None:
    """Synchronizing a device waits only for its current stream."""

    @kit.wrap(timeline, "complete_device")
    def _(original: Callable[[int], None], index: int) -> None:
        timeline.complete(timeline.current_queue(index).position())


@fault("event-query-always-true", area="streams")
def event_query_always_true() -> None:
    """An event says that it is complete while the work before it is still queued."""
    kit.disable(Event, "query", result=True)


@fault("negative-elapsed-time", area="streams", report="https://github.com/pytorch/pytorch/pull/196395")
def negative_elapsed_time() -> None:
    """Of two events with no work between them, the second is timed as the earlier."""

    @kit.wrap(Event, "elapsed_time")
    def _(original: Callable[[Event, Event], float], start: Event, end: Event) -> float:
        elapsed = original(start, end)
        return -elapsed if start.position == end.position else elapsed
