"""The worker's half of a run: a pytest session that collects, then runs what the parent asks for."""

from __future__ import annotations

import gc
import os
from collections import Counter
from collections.abc import Generator, Mapping

import pytest
import torch

from torchvet.backend import features
from torchvet.backend.contract import Backend
from torchvet.backend.modes import without_backend_modes
from torchvet.backend.registry import Spec
from torchvet.bundled import PYTEST_INI
from torchvet.errors import TorchvetError
from torchvet.plugin.collection import ExtraNodes, case_item, describe, register_markers, suite_modules
from torchvet.plugin.executor import Executor
from torchvet.results.cases import case_of
from torchvet.runner.messages import (
    Check,
    CheckHealth,
    Explain,
    Health,
    ListChecks,
    ListEntries,
    Listing,
    RunCheck,
    Verdict,
)
from torchvet.testing.operators import opinfo
from torchvet.testing.operators.examiner import Order
from torchvet.worker.limits import Limits
from torchvet.worker.link import Link, Message
from torchvet.worker.worker_main import collector_paused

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
    pytest.main(arguments, plugins=[WorkerSession(link, backend, request)])


class WorkerSession:
    def __init__(self, link: Link, backend: Backend, request: Message) -> None:
        self._link = link
        self._backend = backend
        self._request = request
        self._errors: list[str] = []
        self._threads, self._workers = torch.get_num_threads(), 1
        # Files that skip themselves whole, as with `importorskip`. Each counts as one check.
        self._skipped: list[tuple[Check, Verdict]] = []

    def pytest_configure(self, config: pytest.Config) -> None:
        register_markers(config)
        spec, limits = Spec(**self._request["spec"]), Limits(**self._request["allowed"])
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
        listing = Listing([check.fields() for check in (*checks, *(check for check, _ in self._skipped))], self._errors)
        gc.freeze()  # or each collection would walk all of torch, and all the checks
        self._link.serve(
            {
                ListChecks: lambda _: listing,
                ListEntries: lambda _: _read_opinfo(),
                CheckHealth: lambda _: Health(self._executor.is_sound()),
                Explain: lambda _: self._executor.explain(),
                RunCheck: lambda request: skipped.get(request.id) or self._run(items, request),
            }
        )
        return True

    def _run(self, items: Mapping[str, pytest.Item], request: RunCheck) -> Verdict:
        template = items.get(request.id.partition("[")[0]) if case_of(request.id) else None
        if not (item := case_item(template, request.id) if template else items.get(request.id)):
            return Verdict("notrun", "\n".join(["it was not collected in this worker", *self._errors]))
        item.location = (template or item).location
        if request.workers != self._workers:
            self._workers = request.workers
            torch.set_num_threads(max(1, self._threads // request.workers))
        with features.announced_to(lambda feature: self._link.send({"trying": feature})):
            return self._executor.run(item, Order(request.seed, **request.order))


def _read_opinfo() -> Listing:
    try:
        with collector_paused(), without_backend_modes():
            entries = opinfo.entries()
    except TorchvetError as error:
        return Listing([], [str(error)])
    gc.freeze()
    return Listing(list(map(list, entries)), [])
