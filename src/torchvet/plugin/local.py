"""Running checks in pytest's own process, for a debugger. Nothing is supervised."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Generator, Sequence
from typing import TYPE_CHECKING

import pytest

from torchvet.backend.loader import apply_environment, find_adapter
from torchvet.backend.registry import Spec
from torchvet.errors import BackendUnavailable
from torchvet.plugin.collection import case_item, describe
from torchvet.results.cases import TEMPLATES
from torchvet.results.vocabulary import Outcome
from torchvet.runner.check_runner import check_seed
from torchvet.runner.messages import Check, Verdict
from torchvet.testing.operators.catalogue import Entry, entries_of
from torchvet.worker.limits import Limits
from torchvet.worker.worker import DEFAULT_ENVIRONMENT, backend_record
from torchvet.worker.worker_main import identify, open_and_name, try_features

if TYPE_CHECKING:
    from torchvet.plugin.executor import Executor


class LocalRunner:
    """A lane in this very process."""

    node_id, place = None, "This process"

    def __init__(self, config: pytest.Config, spec: Spec, limits: Limits, seed: int) -> None:
        # By check id. pytest has collected them here.
        self.items: dict[str, pytest.Item] = {}
        self._seed = seed
        self._executor: Executor | None = None
        self._poisoned = False
        for name, value in DEFAULT_ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        facts = {"backend": spec.label(spec.source)}
        try:
            adapter = find_adapter(spec)
            apply_environment(adapter)
            facts |= identify(adapter, spec)
            backend = open_and_name(adapter, spec, facts.update)
            facts |= try_features(backend)
        except BackendUnavailable as error:
            self.record = backend_record(facts, error)
            return
        self.record = backend_record(facts)

        from torchvet.plugin import executor  # imports torch, which had to wait for the environment

        self._executor = executor.Executor(config, backend, spec, limits)

    def checks(self) -> tuple[list[Check], list[str]]:
        return list(map(describe, self.items.values())), []

    def entries(self) -> tuple[list[Entry], list[str]]:
        from torchvet.testing.operators import opinfo

        return entries_of(self.record.versions["torch"], opinfo.entries), []

    def run(self, check: Check, workers: int, reruns: int, rerun_on: Collection[Outcome]) -> list[Verdict]:
        if self._executor is None or self._poisoned:
            return [Verdict("notrun", "the device stopped working, and without isolation it cannot be restarted")]
        from torchvet.testing.operators.examiner import Order  # it imports torch

        verdict = self._executor.run(self.items[check.id], Order(check_seed(check, self._seed)))
        self._poisoned = verdict.poisoned  # a debugger's run is not explained, since that runs a check again
        return [verdict]

    def close(self) -> None:
        """A loaded backend cannot be taken out of a process."""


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
