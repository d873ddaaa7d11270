"""Like devices, which share one run of the checks between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchvet.fleet.survey import Device, Fleet, NodeLost
from torchvet.operators.catalogue import Entry
from torchvet.plugin.messages import Check
from torchvet.results.records import BackendRecord


class Pool:
    """To pytest, baselines and tiers it is one backend, and its first device stands for it."""

    def __init__(self, fleet: Fleet, devices: list[Device]) -> None:
        self.devices = devices
        self.record, self.spec = devices[0].record, devices[0].named
        # Why no checks, or not all, could be collected.
        self.problems: list[str] = []
        self._fleet = fleet

    def checks(self) -> list[Check]:
        return self._ask("collect") if self.record.available else []

    def entries(self) -> list[Entry]:
        return self._ask("entries")

    def _ask(self, method: str) -> list[Any]:
        """Of the first device that can answer."""
        problems: list[str] = []
        for device in self.devices:
            try:
                answer, problems = self._fleet.get(getattr(device.station, method).remote(device.spec))
            except NodeLost as loss:
                answer, problems = [], [f"the node was lost: {loss}"]
            if answer:
                break
        self.problems += problems
        return list(answer)


def likeness(record: BackendRecord) -> tuple[object, ...]:
    """What a column of the matrix has in common, and all else that decides an outcome."""
    system = (record.os or "").split()
    traits = (record.device_name, sorted(record.versions.items()), record.capabilities, system[:1], system[-1:])
    # One device cannot stand in for a node that has two.
    return record.adapter, len(record.device_names) > 1, str(traits)


def pools_of(fleet: Fleet, devices: Sequence[Device]) -> list[Pool]:
    alike: dict[object, list[Device]] = {}
    for device in devices:
        alike.setdefault(likeness(device.record) if device.record.available else device, []).append(device)
    return [Pool(fleet, group) for group in alike.values()]
