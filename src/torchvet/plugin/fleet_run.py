"""`--vet-ray`: a run of checks whose workers are on the nodes of a cluster."""

from __future__ import annotations

from contextlib import ExitStack

import pytest

from torchvet.fleet.cluster import connected
from torchvet.fleet.devices import Device, reserved
from torchvet.fleet.files import UserFiles
from torchvet.fleet.node_actor import RunConfig
from torchvet.plugin.parent import ConformanceRun
from torchvet.runner.pool import Pool, likeness


class FleetRun(ConformanceRun):
    def _collect(self, session: pytest.Session) -> None:
        option, targets, files = self._config.option, self._settings.targets, UserFiles()
        own = [files.add_checks(path) for path in targets.own_paths]
        limits = (option.vet_timeout, option.vet_startup_timeout, option.vet_max_memory)
        config = RunConfig(*limits, files.files, own, targets.uses_suite, self._settings.seed)
        self._config.add_cleanup((exits := ExitStack()).close)
        fleet = exits.enter_context(reserved(exits.enter_context(connected(option.vet_ray)), self._say))
        fleet.survey(self._settings.backends, files, config, whole_nodes=False)
        alike: dict[object, list[Device]] = {}
        for device in fleet.devices:
            alike.setdefault(likeness(device.record) if device.record.available else device, []).append(device)
        for devices in alike.values():
            self._admit(Pool(devices[0].named, devices))
        self._collect_pools(session, {pool: pool.checks() if pool.record.available else [] for pool in self._pools})
