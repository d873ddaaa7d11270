"""Like workers that share one run of the checks, and the order in which the checks are dealt out to them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, Protocol

from torchvet.backend.registry import Spec
from torchvet.results.cases import case_of
from torchvet.results.records import BackendRecord
from torchvet.results.vocabulary import Outcome
from torchvet.runner.messages import Check, Verdict
from torchvet.runner.scheduler import Lane, NodeLost
from torchvet.testing.operators.catalogue import Entry

# Checks with these markers measure time, watch or fill memory, or use a second device. So they run alone.
_ALONE = {"alone", "streams", "memory", "leaks", "dataloader", "freezes", "multidevice", "distributed", "frameworks"}


class CheckLane(Lane, Protocol):
    """A `CheckRunner`, here or on a node."""

    def checks(self) -> tuple[list[Check], list[str]]: ...

    def entries(self) -> tuple[list[Entry], list[str]]: ...

    def run(self, check: Check, workers: int, reruns: int, rerun_on: Collection[Outcome]) -> list[Verdict]: ...


class Pool:
    """To pytest, baselines and tiers it is one backend, and its first lane stands for it."""

    def __init__(self, spec: Spec, lanes: Sequence[CheckLane]) -> None:
        self.spec, self.lanes = spec, list(lanes)
        # Why no checks, or not all, could be collected.
        self.problems: list[str] = []

    @property
    def record(self) -> BackendRecord:
        return self.lanes[0].record

    def checks(self) -> list[Check]:
        return self._ask(lambda lane: lane.checks())

    def entries(self) -> list[Entry]:
        return self._ask(lambda lane: lane.entries())

    def _ask(self, question: Callable[[CheckLane], tuple[list[Any], list[str]]]) -> list[Any]:
        """Ask the first lane that can answer."""
        for lane in self.lanes:
            try:
                answer, problems = question(lane)
            except NodeLost as loss:
                answer, problems = [], [f"the node was lost: {loss}"]
            if answer:
                break
        self.problems += problems
        return answer


def likeness(record: BackendRecord) -> tuple[object, ...]:
    """What a column of the matrix has in common, and all else that decides an outcome."""
    system = (record.os or "").split()
    traits = (record.device_name, sorted(record.versions.items()), record.capabilities, system[:1], system[-1:])
    # One device cannot stand in for a node that has two.
    return record.adapter, len(record.device_names) > 1, str(traits)


def phases(work: Mapping[Pool, Sequence[Check]], jobs: int) -> Iterator[tuple[int, dict[Pool, list[list[Check]]]]]:
    """For the scheduler: how many checks of a machine may run at once, and the bundles for which that holds."""
    if jobs > 1:
        yield jobs, {pool: _bundles([one for one in checks if not _runs_alone(one)]) for pool, checks in work.items()}
    yield 1, {pool: _bundles([one for one in checks if jobs == 1 or _runs_alone(one)]) for pool, checks in work.items()}


def _runs_alone(check: Check) -> bool:
    return not _ALONE.isdisjoint(check.markers)


def _bundles(checks: Sequence[Check]) -> list[list[Check]]:
    """An operator's cases stay in one worker, since they share their samples.

    Those of its mirror image follow at once, with any number of workers: a cache of kernels may confuse the two.
    """
    found: dict[str, list[Check]] = {}
    for check in checks:
        found.setdefault(case.family if (case := case_of(check.id)) else check.id, []).append(check)
    return list(found.values())
