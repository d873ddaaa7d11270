"""Events on the current stream, and their timing. A backend may have these without having streams."""

import time

import pytest
import torch

from torchvet.checks import may_refuse, requires, tick
from torchvet.testing.races import assert_waits, delay_of, poll

pytestmark = requires("events")


def timed_events(backend):
    with may_refuse("events with timing"):
        return backend.events()(enable_timing=True), backend.events()(enable_timing=True)


def milliseconds(start, end):
    with may_refuse("the time between events"):
        return start.elapsed_time(end)


@pytest.mark.parametrize("wait", ["synchronize", "query"])
def test_an_event_tells_when_a_download_has_arrived(backend, wait):
    """Once an event that follows a non-blocking download is complete, the values are on the host."""
    pinning = backend.pinning()

    def scenario(race, waits):
        source, event = race.zeros(), race.event()
        target = pinning.pin(torch.zeros(len(source))) if pinning else torch.zeros(len(source))
        target.copy_(source.add_(race.delay()), non_blocking=True)
        event.record()
        if waits and wait == "query":
            poll(event.query)
        elif waits:
            event.synchronize()
        has_arrived = bool((target == 1).all())
        backend.synchronize()
        return has_arrived

    assert_waits(backend, {f"the download had not arrived after the event's {wait}()": scenario})


def test_an_event_is_complete_after_a_synchronize(backend, device):
    """`query()` is true once the event, or the whole device, has been synchronized."""
    work = torch.ones(256, 256).to(device)
    for _ in range(5):
        for name in ("the event", "the device"):
            event, product = backend.events()(), work @ work
            event.record()
            event.synchronize() if name == "the event" else backend.synchronize(product)
            assert event.query(), f"query() is false after {name} was synchronized"


def test_elapsed_time_agrees_with_the_clock(backend, measured):
    """The time between two events is that of the work between them, in milliseconds."""
    delay, shares = delay_of(backend, 0.02), []
    for _ in range(7):
        start, end = timed_events(backend)
        backend.synchronize()
        began = time.perf_counter()
        start.record()
        result = delay()
        end.record()
        end.synchronize()
        backend.synchronize(result)
        elapsed = milliseconds(start, end)
        wall = (time.perf_counter() - began) * 1000
        assert elapsed <= 1.25 * wall + 2, f"the events are {elapsed:.4g} ms apart, in {wall:.4g} ms by the clock"
        shares.append(elapsed / wall)
        tick()
    # A busy host only adds to the clock's time, so the best attempt counts.
    measured["share of the wall time"] = round(max(shares), 3)
    assert max(shares) > 0.4, f"the events account for only {max(shares):.2%} of the time that the work took"


def test_elapsed_time_is_never_negative(backend, device):
    """Two events with little or nothing between them give a time, and never one below zero."""
    counter = torch.zeros(8).to(device)
    for attempt in range(200):
        start, end = timed_events(backend)
        start.record()
        if attempt % 2:
            counter.add_(1)
        end.record()
        end.synchronize()
        elapsed = milliseconds(start, end)
        assert elapsed >= 0, f"pair {attempt} of events is {elapsed} ms apart"
        tick()
