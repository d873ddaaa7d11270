"""The one scheduler. It deals tasks out to workers as they come free, on this machine or on a cluster's nodes.

Each task ends exactly once, whatever becomes of a worker.
"""

from __future__ import annotations

import queue
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from torchvet.results.records import BackendRecord

# A task may be what brings a machine down, and must not go on to bring down the fleet.
_MOST_LOSSES = 2
STOPPED_EARLY = "the run was stopped early"


class Lane(Protocol):
    """A place where one task runs at a time: a worker, and its device."""

    @property
    def record(self) -> BackendRecord: ...

    # For the terminal.
    @property
    def place(self) -> str: ...

    # The id of its node. On this machine it is None.
    @property
    def node_id(self) -> str | None: ...

    def close(self) -> None: ...


_Lane = TypeVar("_Lane", bound=Lane)


class LaneLost(Exception):
    """The lane takes no more tasks. Others of its pool take over."""


class NodeLost(LaneLost):
    """A node, or torchvet's actor on it, no longer answers."""


class Ended(NamedTuple):
    pool: Any
    lane: Any
    task: Any
    # None if the task was not run. `reason` then says why.
    result: Any
    reason: str = ""


@dataclass(eq=False)
class _Slot(Generic[_Lane]):
    pool: Any
    lane: _Lane
    # The rest of its bundle. The first is running, if `is_busy`.
    tasks: deque[Any] = field(default_factory=deque)
    is_busy: bool = False
    # Whether it holds one of its machine's places.
    is_open: bool = False


class Scheduler(Generic[_Lane]):
    """The lanes of a pool are alike, so any of them may take a task of that pool."""

    def __init__(
        self,
        pools: Mapping[Any, Sequence[_Lane]],
        say: Callable[[str], None],
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self._pools, self._say, self._should_stop = pools, say, should_stop
        # Each pool's first lane comes before any second one, so that several devices work at once.
        rounds = zip_longest(*([_Slot(pool, lane) for lane in lanes] for pool, lanes in pools.items()))
        self._slots: list[_Slot[_Lane]] = [slot for slots in rounds for slot in slots if slot]
        self._waiting: dict[Any, deque[deque[Any]]] = {}
        self._done: queue.SimpleQueue[tuple[_Slot[_Lane], Any]] = queue.SimpleQueue()
        self._losses = Counter[int]()
        self._lost_because: dict[Any, str] = {}

    def run(
        self, work: Mapping[Any, Iterable[Sequence[Any]]], perform: Callable[[Any, _Lane, Any], Any], at_once: int
    ) -> Iterator[Ended]:
        """Call `perform(pool, lane, task)` for each task, in at most `at_once` lanes of a machine.

        `work` has each pool's bundles. The tasks of a bundle run in their order, in one lane.
        """
        self._waiting = {pool: deque(map(deque, work.get(pool, ()))) for pool in self._pools}
        while True:
            for slot in self._slots:
                self._release_if_idle(slot)
            for slot in () if self._should_stop() else self._slots:
                if not slot.is_busy and (slot.tasks or self._waiting[slot.pool]) and self._has_room(slot, at_once):
                    self._start(slot, perform, in_thread=at_once > 1 or slot.lane.node_id is not None)
            if not any(slot.is_busy for slot in self._slots):
                break
            yield from self._finish(*self._next_result())
        for pool, bundles in self._waiting.items():
            left = [*(slot.tasks for slot in self._slots if slot.pool is pool), *bundles]
            for task in (tasks.popleft() for tasks in left for _ in range(len(tasks))):
                yield Ended(pool, self._pools[pool][0], task, None, self._lost_because.get(pool, STOPPED_EARLY))

    def _release_if_idle(self, slot: _Slot[_Lane]) -> None:
        if slot.is_open and not (slot.is_busy or slot.tasks or self._waiting[slot.pool]):
            slot.is_open = False
            slot.lane.close()

    def _has_room(self, slot: _Slot[_Lane], at_once: int) -> bool:
        own = slot.lane.record
        beside = [one.lane for one in self._slots if one.is_open and one.lane.record.machine == own.machine]
        # Two backends may drive one device. Here the user allows that with --jobs, but on a node nobody has.
        is_apart = slot.lane.node_id is None or all(lane.record.adapter == own.adapter for lane in beside)
        return slot.is_open or (len(beside) < at_once and is_apart)

    def _start(self, slot: _Slot[_Lane], perform: Callable[[Any, _Lane, Any], Any], *, in_thread: bool) -> None:
        def attempt() -> None:
            try:
                self._done.put((slot, perform(slot.pool, slot.lane, slot.tasks[0])))
            except Exception as error:
                self._done.put((slot, error))

        slot.tasks = slot.tasks or self._waiting[slot.pool].popleft()
        slot.is_busy = slot.is_open = True
        if in_thread:
            threading.Thread(target=attempt, daemon=True).start()  # a daemon, so that Ctrl-C does not wait for it
        else:
            attempt()  # a debugger needs the main thread

    def _next_result(self) -> tuple[_Slot[_Lane], Any]:
        while True:
            try:
                return self._done.get(timeout=1)  # on Windows Ctrl-C cannot break a wait without a timeout
            except queue.Empty:
                continue

    def _finish(self, slot: _Slot[_Lane], result: Any) -> Iterator[Ended]:
        slot.is_busy = False
        if isinstance(result, NodeLost):
            self._say(f"\n{slot.lane.place} is lost: {result}")
            self._losses[id(slot.tasks[0])] += 1
            if self._losses[id(slot.tasks[0])] >= _MOST_LOSSES:
                reason = f"{_MOST_LOSSES} nodes were lost while running it"
                yield Ended(slot.pool, slot.lane, slot.tasks.popleft(), None, reason)
            # Its busy lanes follow when their answers fail.
            for other in [one for one in self._slots if one.lane.node_id == slot.lane.node_id and not one.is_busy]:
                self._retire(other, "the node was lost, and no like device is left")
        elif isinstance(result, LaneLost):
            if slot.lane.node_id or len(self._pools[slot.pool]) > 1:
                self._say(f"\n{slot.lane.place} has dropped out: {str(result).splitlines()[0]}")
            slot.lane.close()
            self._retire(slot, str(result))
        elif isinstance(result, Exception):
            raise result
        else:
            yield Ended(slot.pool, slot.lane, slot.tasks.popleft(), result)

    def _retire(self, slot: _Slot[_Lane], reason: str) -> None:
        """What it has not finished goes to the front of the queue."""
        self._slots.remove(slot)
        if slot.tasks:
            self._waiting[slot.pool].appendleft(slot.tasks)
        if all(other.pool is not slot.pool for other in self._slots):
            self._lost_because[slot.pool] = reason
