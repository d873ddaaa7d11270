"""Keeping a device busy, so that a missing wait has time to show."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pytest
import torch

from torchvet.backend import features
from torchvet.backend.contract import Backend
from torchvet.testing.timing import seconds, undisturbed
from torchvet.worker.link import tick

# The side of a matrix, and how many products are queued. No load is more than four times the one before.
_LOADS = (
    *((64, 4), (64, 16), (128, 8), (256, 4), (256, 16), (512, 8)),
    *((1024, 4), (1024, 16), (2048, 8), (4096, 4), (4096, 16), (4096, 64)),
)
# A race that does not show behind this many seconds of work will not show at all.
_LONGEST_DELAY = 0.2
# Far longer than the host takes to queue the next step.
BUSY_SECONDS = 0.005
_ROUNDS = 8
_POLLING_SECONDS = 60


def _multiply(device: torch.device) -> None:
    square = torch.ones(64, 64).to(device)
    (square @ square)[0].sum().cpu()


class Delay:
    """Calling it queues short kernels on the current stream, and returns a number that depends on them all."""

    def __init__(self, backend: Backend, side: int, products: int, device: torch.device | None = None) -> None:
        self._backend = backend
        self._products = products
        self._matrix = torch.full((side, side), 1 / side).to(device or backend.device(backend.index))
        self._has_products = features.result("products", partial(_multiply, self._matrix.device)) == "works"
        backend.synchronize(self._matrix)

    def __call__(self) -> torch.Tensor:
        """The result is exactly 1, even from inputs that are rounded to bfloat16."""
        product = self._matrix
        for _ in range(self._products):
            product = product @ self._matrix if self._has_products else product * 1.0
        # An early backend has only elementwise operators, and its streams can still be checked.
        return product[0].sum() if self._has_products else product[0, 0] * len(product)

    def duration(self) -> float:
        """Timed by reading back, which does not rely on synchronize. The first run may compile."""
        return min(seconds(lambda: self().cpu()) for _ in range(2))


def growing_delays(
    backend: Backend, until: float = _LONGEST_DELAY, device: torch.device | None = None
) -> Iterator[Delay]:
    """Ever longer delays, the last of which takes `until` seconds unless the device is too fast for that."""
    for load in _LOADS:
        delay = Delay(backend, *load, device)
        yield delay
        if delay.duration() >= until:
            return


def delay_of(backend: Backend, duration: float, device: torch.device | None = None) -> Delay:
    for delay in growing_delays(backend, duration, device):  # noqa: B007
        pass
    return delay


class Race:
    """What a scenario works with: a delay, and the current stream with three others if the backend has streams."""

    def __init__(self, backend: Backend, delay: Delay) -> None:
        self.backend = backend
        self.device = backend.device(backend.index)
        self.delay = delay
        self._streams = streams = backend.streams()
        self.main = streams and streams.current(self.device)
        self.sides = [streams.create(self.device) for _ in range(3)] if streams else []

    def on(self, stream: Any) -> Any:
        assert self._streams
        return self._streams.use(stream)

    def event(self) -> Any:
        create = self.backend.events()
        assert create
        return create()

    def zeros(self, length: int = 1024) -> torch.Tensor:
        """Complete, and so visible on every stream."""
        zeros = torch.zeros(length).to(self.device)
        self.backend.synchronize(zeros)
        return zeros

    def write_late(self, stream: Any, target: torch.Tensor) -> None:
        """Add 1, behind the delay."""
        with self.on(stream):
            target.add_(self.delay())

    def sees(self, stream: Any, tensor: torch.Tensor, value: float = 1.0) -> bool:
        """Whether a kernel that is queued on the stream now finds that value."""
        with self.on(stream):
            seen = tensor.clone().cpu()
        self.backend.synchronize()  # the caller may now drop what other streams were using
        return bool((seen == value).all())


# Says whether all came out right. It leaves out the wait under test when its second argument is false.
Scenario = Callable[[Race, bool], bool]


def show_race(backend: Backend, scenario: Scenario) -> Race | None:
    """A delay and streams with which the scenario goes wrong for want of its wait."""
    for delay in growing_delays(backend):
        race = Race(backend, delay)  # new streams, since two of them may share a queue in the hardware
        for _ in range(2):  # the first use of a kernel or a stream may synchronize
            is_right = scenario(race, False)
            backend.synchronize()
            tick()
            if not is_right:
                return race
    return None


@undisturbed()
def assert_waits(backend: Backend, scenarios: dict[str, Scenario]) -> None:
    """Each scenario is keyed by the complaint about it. One whose race does not show proves nothing."""
    shown = False
    for complaint, scenario in scenarios.items():
        race = show_race(backend, scenario)
        shown |= race is not None
        race = race or Race(backend, Delay(backend, *_LOADS[0]))
        for attempt in range(1, _ROUNDS + 1):
            is_right = scenario(race, True)
            backend.synchronize()
            tick()
            if not is_right:
                raise AssertionError(f"{complaint} (round {attempt} of {_ROUNDS})")
    if not shown:
        pytest.skip("the race does not show here even without the wait")


def poll(query: Callable[[], bool]) -> None:
    """Wait by asking. The pause is left out at first, or it would do the waiting for a query that lies."""
    began = time.monotonic()
    while not query():
        waited = time.monotonic() - began
        if waited > _POLLING_SECONDS:
            raise AssertionError(f"query() is still false after {_POLLING_SECONDS} s")
        time.sleep(0.001 if waited > 0.1 else 0)


def _wait_in_context(race: Race, waiter: Any, worker: Any) -> None:
    event = race.event()
    with race.on(worker):
        event.record()
    with race.on(waiter):
        event.wait()


def _recorded(race: Race, stream: Any) -> Any:
    event = race.event()
    event.record(stream)
    return event


# Every way to put later work on the first stream after the work now on the second.
Wait = Callable[[Race, Any, Any], object]
STREAM_WAITS: dict[str, Wait] = {
    "wait_stream": lambda race, waiter, worker: waiter.wait_stream(worker),
    "stream.synchronize": lambda race, waiter, worker: worker.synchronize(),
    "stream.query": lambda race, waiter, worker: poll(worker.query),
    "synchronize": lambda race, waiter, worker: race.backend.synchronize(),
}
EVENT_WAITS: dict[str, Wait] = {
    "wait_event": lambda race, waiter, worker: waiter.wait_event(worker.record_event()),
    "event.wait": lambda race, waiter, worker: _recorded(race, worker).wait(waiter),
    "event.wait-on-current": _wait_in_context,
    "event.synchronize": lambda race, waiter, worker: _recorded(race, worker).synchronize(),
    "event.query": lambda race, waiter, worker: poll(_recorded(race, worker).query),
}


def hand_over(wait: Wait, worker: int | None, reader: int | None) -> Scenario:
    """One stream writes and another reads. Each is the number of a side stream, or None for the current one."""

    def scenario(race: Race, waits: bool) -> bool:
        writing, reading = (race.main if number is None else race.sides[number] for number in (worker, reader))
        target = race.zeros()
        race.write_late(writing, target)
        if waits:
            wait(race, reading, writing)
        return race.sees(reading, target)

    return scenario
