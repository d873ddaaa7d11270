"""Streams and events, with the interface of `torch.cuda`'s."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from torchvet.sim import devices, memory, timeline
from torchvet.sim.devices import DeviceLike


class Stream:
    def __init__(self, device: DeviceLike = None, priority: int = 0) -> None:
        self.queue = timeline.side_queue(devices.index_of(device))
        self.priority = priority

    @classmethod
    def of(cls, queue: timeline.Queue) -> Stream:
        stream = cls.__new__(cls)
        stream.queue, stream.priority = queue, 0
        return stream

    @property
    def device(self) -> torch.device:
        return devices.at(self.queue.index)

    @property
    def device_index(self) -> int:
        return self.queue.index

    @property
    def stream_id(self) -> int:
        return self.queue.number

    def wait_stream(self, stream: Stream) -> None:
        self.queue.wait(stream.queue.position())

    def wait_event(self, event: Event) -> None:
        self.queue.wait(event.position)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def synchronize(self) -> None:
        timeline.complete(self.queue.position())

    def query(self) -> bool:
        return self.queue.poller.poll(self.queue.position())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.queue is self.queue

    def __hash__(self) -> int:
        return hash(self.queue)

    def __repr__(self) -> str:
        return f"<torch.sim.Stream device={self.device} stream_id={self.stream_id}>"


class Event:
    def __init__(self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> None:
        self.enable_timing = enable_timing
        # Both are set by `record`. Until then there is nothing to wait for.
        self.device: torch.device | None = None
        self.position: timeline.Clock = {}
        self.seconds = 0.0
        self._poller = timeline.Poller()

    def record(self, stream: Stream | None = None) -> None:
        stream = stream or current_stream()
        if self.device not in (None, stream.device):
            raise RuntimeError(f"Event device {self.device} does not match the stream's device {stream.device}")
        self.device = stream.device
        self.position = stream.queue.position()
        self.seconds = time.perf_counter()

    def wait(self, stream: Stream | None = None) -> None:
        (stream or current_stream()).queue.wait(self.position)

    def query(self) -> bool:
        return self._poller.poll(self.position)

    def synchronize(self) -> None:
        timeline.complete(self.position)

    def elapsed_time(self, end_event: Event) -> float:
        """Milliseconds from this event to the other."""
        if not (self.enable_timing and end_event.enable_timing):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if self.device is None or end_event.device is None:
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        if not (timeline.is_complete(self.position) and timeline.is_complete(end_event.position)):
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return (end_event.seconds - self.seconds) * 1000


def current_stream(device: DeviceLike = None) -> Stream:
    return Stream.of(timeline.current_queue(devices.index_of(device)))


def default_stream(device: DeviceLike = None) -> Stream:
    return Stream.of(timeline.default_queues[devices.index_of(device)])


def set_stream(stream: Stream) -> None:
    """Make a stream current, and its device too."""
    devices.select(stream.device_index)
    timeline.make_current(stream.queue)


@contextmanager
def stream(stream: Stream | None) -> Iterator[None]:
    if stream is None:
        yield
        return
    previous_index = devices.current_index()
    previous_queue = timeline.current_queue(stream.device_index)
    set_stream(stream)
    try:
        yield
    finally:
        timeline.make_current(previous_queue)
        devices.select(previous_index)


def synchronize(device: DeviceLike = None) -> None:
    timeline.complete_device(devices.index_of(device))


def record_stream(tensor: torch.Tensor, stream: Stream) -> None:
    """Keep the tensor's address from reuse until the work on this stream is complete."""
    if not isinstance(stream, Stream):
        raise TypeError(f"record_stream expects a torch.sim.Stream, not {type(stream).__name__}")
    memory.block_of(tensor.untyped_storage()).users.add(stream.queue)
