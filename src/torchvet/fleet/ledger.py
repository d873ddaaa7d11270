"""The books of a fleet's run. They are kept by pool, and each record is written under the device that gave it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torchvet.fleet.pools import Pool, likeness
from torchvet.plugin.ledger import Ledger, Plan
from torchvet.plugin.messages import Check, Verdict
from torchvet.results.reading import DeviceResults
from torchvet.results.records import BackendRecord, CheckRecord


class FleetLedger(Ledger):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._pools: list[Pool] = []
        self._ran_on: BackendRecord | None = None
        self._earlier_devices = list(self._earlier.values())

    def gather(self, pool: Pool) -> None:
        """Before its first device is admitted. A run is resumed on like devices, whichever are there now."""
        self._pools.append(pool)
        alike = [one for one in self._earlier_devices if likeness(one.backend) == likeness(pool.record)]
        if alike and pool.record.available:
            self._earlier[pool.record.device] = together = DeviceResults(pool.record)
            for check in sorted((one for device in alike for one in device.checks.values()), key=lambda c: c.attempt):
                together.add(check.model_copy(update={"device": pool.record.device, "backend": pool.record.backend}))

    def open(self, options: dict[str, Any], plan: Plan, other_shards: Plan) -> None:
        super().open({**options, "fleet": True}, plan, other_shards)
        for pool in self._pools:
            for device in pool.devices[1:]:
                device.record.planned = pool.record.planned
                if self.writer:
                    self.writer.write(device.record)

    def enter_from(
        self, ran_on: BackendRecord, pool: Pool, check: Check, verdicts: Sequence[Verdict], seed: int
    ) -> CheckRecord:
        self._ran_on = ran_on
        return self.enter(pool.record, check, verdicts, seed)

    def _write(self, record: CheckRecord) -> None:
        if self.writer and self._ran_on:
            there = self._ran_on.model_dump(include={"device", "machine", "backend"})
            self.writer.write(written := record.model_copy(update=there))
            record.run = written.run
