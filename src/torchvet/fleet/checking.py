"""`--vet-ray`: a run of checks whose workers are on the nodes of a cluster."""

from __future__ import annotations

from collections import Counter
from contextlib import ExitStack
from typing import Any

import pytest

from torchvet.errors import TorchvetError
from torchvet.fleet.cluster import connected
from torchvet.fleet.ledger import FleetLedger
from torchvet.fleet.pools import Pool, pools_of
from torchvet.fleet.scheduling import Scheduler
from torchvet.fleet.shipping import Parcel
from torchvet.fleet.station import Orders
from torchvet.fleet.survey import Device, Fleet, reserved
from torchvet.plugin.collection import ExtraNodes
from torchvet.plugin.messages import Check
from torchvet.plugin.nodes import remote_files
from torchvet.plugin.parent import MOST_RERUN, ConformanceRun
from torchvet.plugin.runner import Runner, check_seed
from torchvet.results.vocabulary import OUTCOMES, WENT_WRONG


class FleetRun(ConformanceRun):
    ledger_class = FleetLedger
    _ledger: FleetLedger
    _fleet: Fleet

    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        if not self._settings.isolated:
            raise TorchvetError("a fleet's checks run in workers on its nodes, so they cannot go without isolation")
        self._pools: list[Pool] = []
        self._counts: Counter[Device] = Counter()
        self._exits = ExitStack()
        config.add_cleanup(self._exits.close)

    def _collect(self, session: pytest.Session) -> None:
        option, targets, parcel = self._config.option, self._settings.targets, Parcel()
        own = [parcel.add_checks(path) for path in targets.own_paths]
        limits = (option.vet_timeout, option.vet_startup_timeout, option.vet_max_memory)
        orders = Orders(*limits, parcel.files, own, targets.uses_suite, self._settings.seed)
        ray = self._exits.enter_context(connected(option.vet_ray))
        self._fleet = self._exits.enter_context(reserved(ray, self._say))
        self._fleet.survey(self._settings.backends, parcel, orders, whole_nodes=False)
        self._pools = pools_of(self._fleet, self._fleet.devices)
        files, names = [], Counter[str]()
        for pool in self._pools:
            self._ledger.gather(pool)
            self._admit(pool)
            name = pool.record.backend
            names[name] += 1
            label = None if len(self._pools) == 1 else name if names[name] == 1 else f"{name}#{names[name]}"
            files += remote_files(session, pool, self._expand(pool, pool.checks(), label), label)
        self._config.pluginmanager.register(ExtraNodes(files))
        session.perform_collect([])

    def _run_checks(self, session: pytest.Session) -> None:
        items: dict[tuple[Runner, str], pytest.Item] = {}
        work: dict[Pool, list[Check]] = {pool: [] for pool in self._pools if pool.record.available}
        for item, pool, check in self._open_books(session):
            assert isinstance(pool, Pool)
            if earlier := self._ledger.recall(pool.record, check):
                self._announce(item, check)
                self._relay(item, pool, check, earlier)
            else:
                items[pool, check.id] = item
                work[pool].append(check)

        def should_stop() -> bool:
            return bool(session.shouldfail or session.shouldstop)

        for pool, device, check, verdicts in Scheduler(self._fleet, work, self._start).run(should_stop):
            seed = check_seed(check, self._settings.seed)
            record = self._ledger.enter_from(device.record, pool, check, verdicts, seed)
            if record.outcome == "notrun" and should_stop():
                continue
            if record.outcome == "notrun":
                self._gave_up[record.backend] = record.message
            else:
                self._counts[device] += 1
            if self._settings.reruns and self._ledger.is_unexpected(pool.record, check, verdicts[0].outcome):
                self._unexpected[pool] += 1
            if record.outcome in WENT_WRONG:
                record = record.model_copy(update={"message": f"{record.message}\n\nThis was {device.place}."})
            self._announce(items[pool, check.id], check)
            self._relay(items[pool, check.id], pool, check, record)

    def _start(self, pool: Pool, device: Device, check: Check, alone: bool) -> Any:
        reruns = self._settings.reruns if self._unexpected[pool] < MOST_RERUN else 0
        rerun_on = [one for one in OUTCOMES if reruns and self._ledger.is_unexpected(pool.record, check, one)]
        return device.station.run.remote(device.spec, check, alone, reruns, rerun_on)

    def _problems(self, runner: Runner) -> list[str]:
        return runner.problems if isinstance(runner, Pool) else []

    def pytest_terminal_summary(self, terminalreporter: Any, exitstatus: int) -> None:
        super().pytest_terminal_summary(terminalreporter, exitstatus)
        for device, count in sorted(self._counts.items(), key=lambda item: item[0].place):
            terminalreporter.line(f"Checks run by {device.place}: {count}")
