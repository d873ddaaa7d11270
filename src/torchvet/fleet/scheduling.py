"""Dealing checks out to devices as they come free. Each check ends exactly once, whatever becomes of a node."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from torchvet.fleet.pools import Pool
from torchvet.fleet.survey import Device, Fleet, NodeLost
from torchvet.plugin.messages import Check, Verdict
from torchvet.results.operators import case_of

# Their checks use a second device, so nothing else may run on the machine.
_ALONE = ("multidevice", "distributed", "frameworks")
# A check may be what brings a machine down, and must not go on to bring down the fleet.
_MOST_LOSSES = 2


class Ended(NamedTuple):
    pool: Pool
    device: Device
    check: Check
    verdicts: list[Verdict]


class _Lane:
    def __init__(self, pool: Pool, device: Device) -> None:
        self.pool, self.device = pool, device
        # The first is running, if `is_busy`.
        self.checks: deque[Check] = deque()
        self.is_busy = False

    @property
    def is_alone(self) -> bool:
        return self.checks[0].area in _ALONE


class Scheduler:
    def __init__(
        self, fleet: Fleet, work: Mapping[Pool, Sequence[Check]], start: Callable[[Pool, Device, Check, bool], Any]
    ) -> None:
        """`start` asks a device's station to run a check, alone or not, and returns Ray's reference."""
        self._fleet, self._start = fleet, start
        self._waiting = {pool: deque(_bundles(checks)) for pool, checks in work.items()}
        self._lanes = [_Lane(pool, device) for pool in work for device in pool.devices]
        self._running: dict[Any, _Lane] = {}
        self._losses: Counter[tuple[Pool, str]] = Counter()
        self._left_because = dict.fromkeys(work, "the run was stopped early")

    def run(self, should_stop: Callable[[], bool]) -> Iterator[Ended]:
        while True:
            if not should_stop():
                self._deal()
            if not self._running:
                break
            # With a timeout, since Ctrl-C cannot break every wait without one.
            for reference in self._fleet.ray.wait(list(self._running), timeout=1)[0]:
                yield from self._finish(self._running.pop(reference), reference)
        for lane in list(self._lanes):
            self._retire(lane, self._left_because[lane.pool])
        for pool, bundles in self._waiting.items():
            for check in (check for bundle in bundles for check in bundle):
                yield Ended(pool, pool.devices[0], check, [Verdict("notrun", self._left_because[pool])])

    def _deal(self) -> None:
        for lane in self._lanes:
            waiting = self._waiting[lane.pool]
            if lane.is_busy or not (lane.checks or waiting):
                continue
            if self._has_room(lane, (lane.checks or waiting[0])[0]):
                lane.checks = lane.checks or waiting.popleft()
                lane.is_busy = True
                self._running[self._start(lane.pool, lane.device, lane.checks[0], lane.is_alone)] = lane

    def _has_room(self, lane: _Lane, check: Check) -> bool:
        """On one machine only the devices of one backend work side by side."""
        own = lane.device.record
        return not any(
            check.area in _ALONE or other.is_alone or other.device.record.adapter != own.adapter
            for other in self._running.values()
            if other.device.record.machine == own.machine
        )

    def _finish(self, lane: _Lane, reference: Any) -> Iterator[Ended]:
        lane.is_busy, check = False, lane.checks[0]
        try:
            verdicts = self._fleet.get(reference)
        except NodeLost as loss:
            self._losses[lane.pool, check.id] += 1
            if self._losses[lane.pool, check.id] >= _MOST_LOSSES:
                verdict = Verdict("notrun", f"{_MOST_LOSSES} nodes were lost while running it")
                yield Ended(lane.pool, lane.device, lane.checks.popleft(), [verdict])
            self._lose(lane, loss)
            return
        if verdicts[0].outcome == "notrun":
            self._fleet.say(f"\n{lane.device.place} has dropped out: {verdicts[0].message.splitlines()[0]}")
            self._retire(lane, verdicts[0].message)
        else:
            yield Ended(lane.pool, lane.device, lane.checks.popleft(), verdicts)

    def _lose(self, lane: _Lane, loss: NodeLost) -> None:
        self._fleet.say(f"\n{lane.device.place} is lost: {loss}")
        # Its busy lanes follow when their answers fail.
        for other in [one for one in self._lanes if one.device.node is lane.device.node and not one.is_busy]:
            self._retire(other, "the node was lost, and no like device is left")

    def _retire(self, lane: _Lane, reason: str) -> None:
        """What it has not finished goes to the front of the queue."""
        self._lanes.remove(lane)
        if lane.checks:
            self._waiting[lane.pool].appendleft(lane.checks)
        if all(other.pool is not lane.pool for other in self._lanes):
            self._left_because[lane.pool] = reason


def _bundles(checks: Sequence[Check]) -> Iterator[deque[Check]]:
    """An operator's cases stay together, since they share their samples."""
    in_order = sorted(checks, key=lambda check: check.area in _ALONE)
    for _, bundle in groupby(in_order, key=lambda check: case.operator if (case := case_of(check.id)) else check.id):
        yield deque(bundle)
