"""Waits between streams. Each check first shows that its race is real without the wait."""

from functools import partial

import pytest
import torch

from torchvet.checks import requires
from torchvet.testing.races import EVENT_WAITS, STREAM_WAITS, assert_waits, hand_over, poll

pytestmark = requires("streams")

WAITS = [
    *(pytest.param(wait, id=name) for name, wait in STREAM_WAITS.items()),
    *(pytest.param(wait, id=name, marks=requires("events")) for name, wait in EVENT_WAITS.items()),
]


@pytest.mark.parametrize("wait", WAITS)
def test_a_wait_orders_two_streams(backend, wait):
    """After a wait, a stream sees what another has written, whichever of the two is the current one."""
    scenarios = {
        "the current stream overtook a side stream": hand_over(wait, worker=0, reader=None),
        "a side stream overtook the current stream": hand_over(wait, worker=None, reader=0),
        "one side stream overtook another": hand_over(wait, worker=0, reader=1),
    }
    assert_waits(backend, scenarios)


def test_waits_carry_through_an_idle_stream(backend):
    """Waiting for a stream includes what that stream waits for, though it has no work of its own."""

    def scenario(race, waits):
        first, middle, last = race.sides
        target = race.zeros()
        race.write_late(first, target)
        if waits:
            middle.wait_stream(first)
        last.wait_stream(middle)
        return race.sees(last, target)

    assert_waits(backend, {"the last stream of three overtook the first": scenario})


def test_a_stream_can_wait_for_several(backend):
    """A stream that waits for three others waits for each, not only for the first or the last."""

    def scenario(slow, race, waits):
        target = race.zeros()
        race.write_late(race.sides[slow], target)
        for side in race.sides if waits else ():
            race.main.wait_stream(side)
        return race.sees(race.main, target)

    assert_waits(backend, {f"wait {slow + 1} of 3 was lost": partial(scenario, slow) for slow in range(3)})


@requires("events")
def test_one_event_holds_back_several_streams(backend):
    """An event is not used up by the first stream that waits for it."""

    def scenario(race, waits):
        target = race.zeros()
        race.write_late(race.main, target)
        event = race.main.record_event()
        for side in race.sides if waits else ():
            side.wait_event(event)
        return race.sees(race.sides[-1], target)

    assert_waits(backend, {"the third stream to wait for an event overtook it": scenario})


@requires("events")
def test_an_event_can_be_recorded_again(backend):
    """An event that has completed, and is recorded again, stands for the newer work."""

    def scenario(name, race, waits):
        worker, target, event = race.sides[0], race.zeros(), race.event()
        event.record(worker)
        event.synchronize()
        assert event.query(), "query() is false after synchronize()"
        race.write_late(worker, target)
        event.record(worker)
        if waits and name == "query":
            poll(event.query)
        elif waits:
            getattr(event, name)()
        return race.sees(race.main, target)

    names = ("wait", "synchronize", "query")
    assert_waits(backend, {f"{name}() went by the earlier record": partial(scenario, name) for name in names})


@requires("events")
def test_a_double_buffered_pipeline_stays_in_order(backend):
    """A producer and a consumer that pass two buffers back and forth for 100 steps lose no step."""
    steps = 100

    def scenario(race, waits):
        producer, consumer = race.sides[:2]
        buffers, total = [race.zeros(), race.zeros()], race.zeros()
        filled, emptied = [race.event(), race.event()], [None, None]
        for step in range(steps):
            slot = step % 2
            with race.on(producer):
                if emptied[slot]:
                    producer.wait_event(emptied[slot])
                if step % 8 == 0:
                    race.delay()
                buffers[slot].fill_(step + 1)
                filled[slot].record(producer)
            with race.on(consumer):
                if waits:
                    consumer.wait_event(filled[slot])
                total.add_(buffers[slot])
                emptied[slot] = consumer.record_event()
        return race.sees(consumer, total, steps * (steps + 1) / 2)

    assert_waits(backend, {"the consumer read a buffer before it was filled": scenario})


def test_record_stream_keeps_memory_from_early_reuse(backend):
    """A dropped tensor's memory is not written again while a stream given to `record_stream` has yet to read it."""

    def scenario(race, records):
        side, source = race.sides[0], race.zeros(2**18)
        with race.on(side):
            race.delay()
            race.sides[1].wait_stream(side)  # busy until the read can begin
            copy = source.clone()
        if records:
            source.record_stream(side)
        address = source.data_ptr()
        del source
        newcomers = [torch.ones(2**18, device=race.device) for _ in range(4)]
        race.main.synchronize()
        overwritten = address in [one.data_ptr() for one in newcomers] and not race.sides[1].query()
        return race.sees(side, copy, 0.0) and not overwritten

    assert_waits(backend, {"a new tensor was written over one that a side stream had yet to read": scenario})
