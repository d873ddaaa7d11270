"""Running checks in pytest's own process, for a debugger. Nothing is supervised."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Sequence
from typing import TYPE_CHECKING

import pytest

from torchvet.contract.loading import apply_environment, find_adapter
from torchvet.contract.registry import Spec
from torchvet.errors import BackendUnavailable
from torchvet.hosting.guest import identify, open_and_name, try_features
from torchvet.hosting.host import DEFAULT_ENVIRONMENT, backend_record
from torchvet.operators.catalogue import Entry, entries_of
from torchvet.plugin.collection import case_item, describe
from torchvet.plugin.messages import Check, Verdict
from torchvet.results.operators import TEMPLATES
from torchvet.supervisor.limits import Limits

if TYPE_CHECKING:
    from torchvet.plugin.execution import Executor


class LocalRunner:
    def __init__(self, config: pytest.Config, spec: Spec, limits: Limits) -> None:
        self.spec = spec
        self._executor: Executor | None = None
        self._poisoned = False
        for name, value in DEFAULT_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        adapter = find_adapter(spec)
        apply_environment(adapter)
        facts = identify(adapter, spec)
        try:
            backend = open_and_name(adapter, spec, facts.update)
            facts |= try_features(backend)
        except BackendUnavailable as error:
            self.record = backend_record(facts, unavailable=str(error))
            return
        self.record = backend_record(facts)

        from torchvet.plugin import execution  # imports torch, which had to wait for the environment

        self._executor = execution.Executor(config, backend, spec, limits)

    def entries(self) -> list[Entry]:
        from torchvet.operators import opinfo

        return entries_of(self.record.versions["torch"], opinfo.entries)

    def run(self, item: pytest.Item, seed: int) -> Verdict:
        if self._executor is None or self._poisoned:
            return Verdict("notrun", "the device stopped working, and without isolation it cannot be restarted")
        verdict = self._executor.run(item, seed)
        self._poisoned = verdict.poisoned
        return verdict


class LocalCases:
    """A plugin that puts cases in the place of the templates that this process collects."""

    def __init__(self, expand: Callable[[Sequence[Check]], Sequence[Check]]) -> None:
        self._expand = expand
        # Of the items that were made here.
        self.checks: dict[pytest.Item, Check] = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        items = {describe(node).id: node for node in report.result if isinstance(node, pytest.Item)}
        if items and items.keys() <= TEMPLATES.keys():
            for check in self._expand([describe(item) for item in items.values()]):
                self.checks[case_item(items[check.id.partition("[")[0]], check.id)] = check
            report.result = list(self.checks)
        return report
