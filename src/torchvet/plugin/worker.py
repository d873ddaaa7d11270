"""The worker's half of a run: a pytest session that collects, then runs what the parent asks for."""

from __future__ import annotations

import gc
import os
from collections import Counter
from collections.abc import Generator, Mapping

import pytest

from torchvet.bundled import PYTEST_INI
from torchvet.contract import trials
from torchvet.contract.backend import Backend
from torchvet.contract.modes import without_backend_modes
from torchvet.contract.registry import Spec
from torchvet.errors import TorchvetError
from torchvet.hosting.guest import collector_paused
from torchvet.operators import opinfo
from torchvet.plugin.collection import ExtraNodes, case_item, describe, register_markers, suite_modules
from torchvet.plugin.execution import Executor
from torchvet.plugin.messages import Check, Verdict
from torchvet.supervisor.limits import Limits
from torchvet.supervisor.link import Link, Message

# The parent does all capturing, reporting and watching.
_UNWANTED_PLUGINS = (
    "cacheprovider",
    "faulthandler",
    "logging",
    "threadexception",
    "unraisableexception",
    "warnings",
)


def serve(link: Link, backend: Backend, request: Message) -> None:
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = str(link.scratch / "hypothesis")
    arguments = [
        *("-c", str(PYTEST_INI)),
        *(f"-pno:{name}" for name in _UNWANTED_PLUGINS),
        *("-qq", "-s", "--tb=line", "--no-summary", "--import-mode=importlib"),
        f"--basetemp={link.scratch / 'tmp'}",
        f"--rootdir={request['root']}",
        f"--confcutdir={request['root']}" if request["own_paths"] else "--noconftest",
        *request["own_paths"],
    ]
    pytest.main(arguments, plugins=[Worker(link, backend, request)])


class Worker:
    def __init__(self, link: Link, backend: Backend, request: Message) -> None:
        self._link = link
        self._backend = backend
        self._request = request
        self._errors: list[str] = []
        # Files that skip themselves whole, as with `importorskip`. Each counts as one check.
        self._skipped: list[tuple[Check, Verdict]] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        register_markers(config)
        spec, limits = Spec(**self._request["spec"]), Limits(**self._request["limits"])
        self._executor = Executor(config, self._backend, spec, limits)

    def pytest_collection(self, session: pytest.Session) -> bool:
        if self._request["uses_suite"]:
            session.config.pluginmanager.register(ExtraNodes(suite_modules(session)))
        session.perform_collect(self._request["own_paths"])
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        self._link.tick()
        if report.skipped and isinstance(report.longrepr, tuple):
            self._skipped.append((describe(collector), Verdict("skip", report.longrepr[2])))
        if report.failed:
            self._errors.append(f"{report.nodeid} could not be collected:\n{report.longreprtext}")
        return report

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        checks = [describe(item) for item in session.items]
        counts = Counter(check.id for check in checks)
        self._errors += [f"two checks have the id {name}" for name, count in counts.items() if count > 1]
        items = {check.id: item for check, item in zip(checks, session.items, strict=True)}
        for check in checks:  # pytest would search the source again for each case
            items[check.id].location = check.location(items[check.id].name)
        skipped = {check.id: verdict for check, verdict in self._skipped}
        checks += [check for check, _ in self._skipped]
        self._link.send({"checks": [check.fields() for check in checks], "errors": self._errors})
        # Or each collection would walk all of torch, and all the checks.
        gc.freeze()
        while (order := self._link.receive()) is not None:
            if "run" in order:
                name = order["run"]
                self._link.send(vars(skipped.get(name) or self._run(_item(items, name), order)))
            elif "read_opinfo" in order:
                self._link.send(_read_opinfo())
            else:
                self._link.send({"sound": self._executor.is_sound()})
        return True

    def _run(self, item: pytest.Item, order: Message) -> Verdict:
        with trials.announced_to(lambda trial: self._link.send({"trying": trial})):
            return self._executor.run(item, order["seed"], order["died_at"])


def _item(items: Mapping[str, pytest.Item], check_id: str) -> pytest.Item:
    if check_id in items:
        return items[check_id]
    template = items[check_id.partition("[")[0]]
    item = case_item(template, check_id)
    item.location = template.location
    return item


def _read_opinfo() -> Message:
    try:
        with collector_paused(), without_backend_modes():
            entries = opinfo.entries()
    except TorchvetError as error:
        return {"error": str(error)}
    gc.freeze()
    return {"entries": entries}
