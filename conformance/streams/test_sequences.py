"""Random programs over several streams."""

import pytest
import torch
from hypothesis import strategies
from hypothesis.stateful import RuleBasedStateMachine, rule

from torchvet.checks import requires
from torchvet.testing.races import EVENT_WAITS, STREAM_WAITS, hand_over, show_race
from torchvet.testing.strategies import explore
from torchvet.testing.timing import undisturbed

WAITS = STREAM_WAITS | EVENT_WAITS
STREAMS, TENSORS = 3, 2
a_stream, a_tensor = strategies.integers(0, STREAMS - 1), strategies.integers(0, TENSORS - 1)
a_wait = strategies.sampled_from(list(WAITS))


class Program(RuleBasedStateMachine):
    """Keeps a vector clock for each stream, and adds a wait only where the earlier ones do not imply it."""

    def __init__(self, race):
        super().__init__()
        self.race = race
        self.streams = [race.main, *race.sides][:STREAMS]
        self.tensors = [race.zeros() for _ in range(TENSORS)]
        self.values = [0] * TENSORS
        self.clocks = [[0] * STREAMS for _ in range(STREAMS)]
        self.last_use = [(0, 0)] * TENSORS

    @rule(waiter=a_stream, worker=a_stream, by=a_wait)
    def wait(self, waiter, worker, by):
        WAITS[by](self.race, self.streams[waiter], self.streams[worker])
        self.clocks[waiter] = list(map(max, self.clocks[waiter], self.clocks[worker]))

    def take(self, stream, tensor, by):
        user, moment = self.last_use[tensor]
        if self.clocks[stream][user] < moment:
            self.wait(stream, user, by)
        self.clocks[stream][stream] += 1
        self.last_use[tensor] = stream, self.clocks[stream][stream]
        return self.tensors[tensor]

    @rule(stream=a_stream, tensor=a_tensor, by=a_wait)
    def add_one(self, stream, tensor, by):
        self.race.write_late(self.streams[stream], self.take(stream, tensor, by))
        self.values[tensor] += 1

    @rule(stream=a_stream, tensor=a_tensor, by=a_wait)
    def read(self, stream, tensor, by):
        source = self.take(stream, tensor, by)
        with self.race.on(self.streams[stream]):
            seen = source.clone().cpu()
        wanted = self.values[tensor]
        assert torch.all(seen == wanted), f"stream {stream} read {seen.unique().tolist()}, not {wanted}"

    def teardown(self):
        self.race.backend.synchronize()


@requires("streams", "events")
def test_any_well_ordered_program_is_right(backend):
    """Whatever the mix of streams and kinds of wait, work that is ordered after a write sees it."""
    race = show_race(backend, hand_over(WAITS["wait_stream"], worker=0, reader=None))
    if race is None:
        pytest.skip("no race shows here even without a wait")
    with undisturbed():
        explore(lambda: Program(race), sequences=30, steps=25)
