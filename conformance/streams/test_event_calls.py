"""Random sequences of calls on a few events that are used again and again, against a model of what each stands for."""

import time
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule

from torchvet.checks import may_refuse, requires
from torchvet.testing.races import poll, show_race
from torchvet.testing.strategies import explore
from torchvet.testing.timing import undisturbed

STREAMS, EVENTS, STEPS, LENGTH = 3, 2, 25, 1024
a_stream, an_event = strategies.integers(0, STREAMS - 1), strategies.integers(0, EVENTS - 1)
a_wait = strategies.sampled_from(["synchronize", "polling"])


def host_buffer(backend, *shape):
    pinning = backend.pinning()
    return pinning.pin(torch.zeros(shape)) if pinning else torch.zeros(shape)


class Events(RuleBasedStateMachine):
    """A job writes ones behind a delay, and downloads them without blocking.

    The model has the set of jobs that come before each stream's next work, before each event, and before the host.
    """

    def __init__(self, race, timed):
        super().__init__()
        self.race, self.timed = race, timed
        self.streams = [race.main, *race.sides][:STREAMS]
        self.create = partial(race.backend.events(), enable_timing=timed)
        self.events = [self.create() for _ in range(EVENTS)]
        self.results = [torch.zeros(LENGTH).to(race.device) for _ in range(2 * STEPS)]
        self.downloads = host_buffer(race.backend, 2 * STEPS, LENGTH)
        race.backend.synchronize(*self.results)
        self.jobs, self.before_host = 0, set()
        self.before_stream = [set() for _ in self.streams]
        # For each event that has been recorded: the jobs before it, and its stream and time.
        self.before_event, self.recorded = {}, {}

    def on(self, stream):
        return self.race.on(self.streams[stream]) if self.race.sides else nullcontext()

    @rule(stream=a_stream, event=strategies.none() | an_event)
    def work(self, stream, event=None):
        stream %= len(self.streams)
        with self.on(stream):
            self.downloads[self.jobs].copy_(self.results[self.jobs].add_(self.race.delay()), non_blocking=True)
        self.before_stream[stream].add(self.jobs)
        self.jobs += 1
        if event is not None:
            self.record(event, stream)

    @rule(event=an_event, stream=a_stream)
    def record(self, event, stream):
        stream %= len(self.streams)
        self.before_event[event], self.recorded[event] = set(self.before_stream[stream]), (stream, time.perf_counter())
        with self.on(stream):
            self.events[event].record()

    @rule(event=an_event, stream=a_stream)
    def replace(self, event, stream):
        """The old event is dropped, while streams may still wait for it."""
        self.events[event] = self.create()
        self.record(event, stream)

    def ready(self, event):
        if event not in self.recorded:
            self.work(0, event)
        return self.events[event]

    @rule(event=an_event, stream=a_stream, then_read=strategies.booleans())
    def wait(self, event, stream, then_read):
        stream, waited_for = stream % len(self.streams), self.ready(event)
        with self.on(stream):
            waited_for.wait()
        self.before_stream[stream] |= self.before_event[event]
        if then_read:
            self.read(stream)

    @rule(stream=a_stream)
    def read(self, stream):
        stream %= len(self.streams)
        jobs = sorted(self.before_stream[stream])
        with self.on(stream):
            copies = [self.results[job].clone() for job in reversed(jobs)]
            is_right = all(bool((copy.cpu() == 1).all()) for copy in copies)
        assert is_right, f"stream {stream} overtook work that it had waited for"
        self.completed(self.before_stream[stream] if jobs else set(), "a blocking read")

    @rule(event=an_event, by=a_wait)
    def finish(self, event, by):
        waited_for = self.ready(event)
        waited_for.synchronize() if by == "synchronize" else poll(waited_for.query)
        self.completed(self.before_event[event], by)
        assert waited_for.query(), f"query() is false after {by}"

    @rule(event=an_event, first=a_stream, second=a_stream, by=a_wait)
    def reuse(self, event, first, second, by):
        """The event is recorded again while it is pending."""
        self.work(first, event)
        self.work(second, event)
        self.finish(event, by)

    @rule(event=an_event)
    def query(self, event):
        if self.ready(event).query():
            self.completed(self.before_event[event], "query() was true")

    def completed(self, jobs, how):
        self.before_host |= jobs
        late = [job for job in sorted(self.before_host, reverse=True) if not (self.downloads[job] == 1).all()]
        assert not late, f"after {how}, the download of job {late[0]} had not arrived"

    @rule()
    def synchronize(self):
        self.race.backend.synchronize(*self.results)
        self.completed(set(range(self.jobs)), "the device was synchronized")
        assert all(self.events[event].query() for event in self.recorded), "query() is false on an idle device"

    @precondition(lambda self: self.timed)
    @rule(start=an_event)
    def elapsed_time(self, start):
        """The time counts from the latest record of the first event."""
        first, end = self.ready(start), (start + 1) % EVENTS
        stream, began = self.recorded[start]
        self.record(end, stream)
        self.synchronize()
        with may_refuse("the time between events"):
            elapsed = first.elapsed_time(self.events[end])
        wall = (time.perf_counter() - began) * 1000
        assert 0 <= elapsed <= 1.25 * wall + 2, f"the events are {elapsed:.4g} ms apart, in {wall:.4g} ms by the clock"

    def teardown(self):
        self.race.backend.synchronize(*self.results)


def download_arrives_at_once(race, _):
    target = host_buffer(race.backend, LENGTH)
    target.copy_(race.zeros(LENGTH).add_(race.delay()), non_blocking=True)
    has_arrived = bool((target == 1).all())
    race.backend.synchronize()
    return has_arrived


@requires("events")
@pytest.mark.parametrize("timed", [False, True], ids=["plain", "timed"])
def test_any_sequence_of_event_calls_is_right(backend, timed):
    """An event stands for the work before its latest record, and a wait for the work that it stood for at the time."""
    with may_refuse("events with timing"):
        backend.events()(enable_timing=timed)
    race = show_race(backend, download_arrives_at_once)
    if race is None:
        pytest.skip("no race shows here even without a wait")
    with undisturbed():
        explore(partial(Events, race, timed), sequences=30, steps=STEPS)
