"""The order of queued work, kept by vector clocks.

All work runs at once, when it is queued. What is simulated is who may see it: another queue only after
waiting for it, and the host only after a synchronize. So a missing wait shows every time, not by luck.

A queue's work is divided into epochs. One ends whenever the queue's position is handed to someone else,
since nobody can tell apart two moments between which that did not happen.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from torchvet.sim import devices

# For each queue, the last epoch that is known to be complete.
Clock = dict["Queue", int]

# Side streams share this many queues on each device, as CUDA's do. That keeps clocks small.
SIDE_QUEUES = 32
# Work that is only ever polled completes after this many polls.
POLLS_TO_COMPLETE = 8
# With more downloads under way than this, the oldest arrives unasked.
DOWNLOADS_IN_FLIGHT = 64


class Poller:
    """Answers one stream's or event's queries, and lets the device make some progress with each."""

    def __init__(self) -> None:
        self.polls = 0
        self.awaited: Clock = {}

    def poll(self, position: Clock) -> bool:
        if is_complete(self.awaited):  # polls of work that has since completed do not count
            self.polls, self.awaited = 0, position
        self.polls += 1
        if self.polls < POLLS_TO_COMPLETE and not is_complete(position):
            return False
        complete(position)
        return True


class Queue:
    def __init__(self, index: int, number: int) -> None:
        self.index = index
        self.number = number
        self.epoch = 1
        self.has_new_work = False
        self.clock: Clock = {}
        self.poller = Poller()

    @property
    def last_epoch(self) -> int:
        """The latest that has any work. Unlike `position` it changes nothing, so a finalizer may ask."""
        return self.epoch if self.has_new_work else self.epoch - 1

    def position(self) -> Clock:
        """All that has been queued here so far, and all that it waits for."""
        with devices.lock:
            if self.has_new_work:
                self.clock[self] = self.epoch
                self.epoch += 1
                self.has_new_work = False
            return dict(self.clock)

    def wait(self, position: Clock) -> None:
        with devices.lock:
            _advance(self.clock, position)

    def sees(self, other: Queue, epoch: int) -> bool:
        """Whether work queued here now is ordered after that epoch of another queue."""
        return other is self or self.clock.get(other, 0) >= epoch or host_sees(other, epoch)


class Download(NamedTuple):
    queue: Queue
    epoch: int
    deliver: Callable[[], object]


class _Current(threading.local):
    def __init__(self) -> None:
        self.queues = list(default_queues)


default_queues = [Queue(index, 0) for index in range(devices.COUNT)]
# The queues that have been handed out, by device.
_queues = [[queue] for queue in default_queues]
_side_streams_made = [0] * devices.COUNT
_current = _Current()
_host: Clock = {}
_downloads: list[Download] = []


def _advance(clock: Clock, position: Clock) -> None:
    for queue, epoch in position.items():
        if epoch > clock.get(queue, 0):
            clock[queue] = epoch


def current_queue(index: int) -> Queue:
    return _current.queues[index]


def make_current(queue: Queue) -> None:
    _current.queues[queue.index] = queue


def side_queue(index: int) -> Queue:
    with devices.lock:
        number = 1 + _side_streams_made[index] % SIDE_QUEUES
        _side_streams_made[index] += 1
        if number == len(_queues[index]):
            _queues[index].append(Queue(index, number))
        return _queues[index][number]


def host_sees(queue: Queue, epoch: int) -> bool:
    return _host.get(queue, 0) >= epoch


def is_complete(position: Clock) -> bool:
    return all(host_sees(queue, epoch) for queue, epoch in position.items())


def complete(position: Clock) -> None:
    """Make the host wait for a position."""
    devices.refuse_if_forked()
    with devices.lock:
        _advance(_host, position)
        _deliver_downloads(host_sees)


def complete_device(index: int) -> None:
    for queue in _queues[index]:
        complete(queue.position())


def start_download(queue: Queue, deliver: Callable[[], object]) -> None:
    """Call `deliver` once the host is ordered after the work now on the queue."""
    _downloads.append(Download(queue, queue.epoch, deliver))
    if len(_downloads) > DOWNLOADS_IN_FLIGHT:
        _downloads.pop(0).deliver()


def deliver_downloads_before(queue: Queue) -> None:
    """Let work that reads host memory find there what earlier work has downloaded."""
    _deliver_downloads(queue.sees)


def _deliver_downloads(is_due: Callable[[Queue, int], bool]) -> None:
    due = [download for download in _downloads if is_due(download.queue, download.epoch)]
    if due:
        _downloads[:] = [download for download in _downloads if not is_due(download.queue, download.epoch)]
    for download in due:
        download.deliver()


@contextmanager
def backward_pass() -> Iterator[None]:
    """Order a backward pass after its forward pass, and later work on the forward pass's streams after it.

    A real engine runs each node on the stream of its forward operator. Here all run on the caller's.
    """
    joined = []
    for index, queues in enumerate([] if devices.is_forked() else _queues):
        caller = current_queue(index)
        for queue in queues:
            if queue is not caller and not is_complete(position := queue.position()):
                caller.wait(position)
                joined.append((queue, caller))
    try:
        yield
    finally:
        for queue, caller in joined:
            queue.wait(caller.position())
