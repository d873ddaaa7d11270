"""Collecting checks in the process that has the backend, and their stand-ins in the parent's session."""

from __future__ import annotations

import inspect
from collections.abc import Generator, Iterator, Sequence
from functools import cache
from itertools import groupby
from types import ModuleType
from typing import Any

import pytest
from _pytest.pathlib import import_path

from torchvet.bundled import CONFORMANCE
from torchvet.results.vocabulary import AREAS, OTHER_AREA
from torchvet.runner.messages import Check, labelled
from torchvet.runner.pool import Pool
from torchvet.runner.targets import shown_path

_shown_path = cache(shown_path)


def register_markers(config: pytest.Config) -> None:
    for area in AREAS:
        config.addinivalue_line("markers", f"{area}: a torchvet check of the area {area}")
    config.addinivalue_line("markers", "requires(*needs): capabilities or dtypes that a torchvet check needs")
    config.addinivalue_line("markers", "alone: no other torchvet check runs beside this one, even with --jobs")
    config.addinivalue_line("markers", "fills_memory: a torchvet check that runs only with --fill-memory")
    config.addinivalue_line("markers", "level(name): the lowest level at which a torchvet check runs")


class ExtraNodes:
    """A plugin that adds ready-made nodes to what the session collects."""

    def __init__(self, nodes: Sequence[pytest.Collector]) -> None:
        self._nodes = nodes

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            report.result[:0] = self._nodes
        return report


class SuiteModule(pytest.Module):
    """Has one import name wherever torchvet is installed.

    pytest would name it after the folders on its path, and put those in the place of modules like `site` or `code`.
    """

    def _getobj(self) -> ModuleType:
        return import_path(self.path, mode="importlib", root=CONFORMANCE.parent, consider_namespace_packages=False)


def suite_modules(session: pytest.Session) -> list[pytest.Module]:
    """The suite's files, found by path so that no setting of the user's can hide them."""
    modules: list[pytest.Module] = []
    for area in AREAS:
        for path in sorted((CONFORMANCE / area).glob("test_*.py")):
            module = SuiteModule.from_parent(session, path=path, name=path.name, nodeid=shown_path(path))
            module.add_marker(area)
            modules.append(module)
    return modules


def case_item(template: pytest.Item, check_id: str) -> pytest.Function:
    """The item for one case of a template. The `case` fixture reads the case from its name."""
    assert template.parent
    return pytest.Function.from_parent(template.parent, name=check_id.partition("::")[2], originalname=template.name)


def describe(item: pytest.Item | pytest.Collector) -> Check:
    marks = list(item.iter_markers())
    names = list(dict.fromkeys(mark.name for mark in marks))
    if "fills_memory" in names and "alone" not in names:
        names.append("alone")  # it would take the memory of any check beside it
    area = next((name for name in names if name in AREAS), OTHER_AREA)
    path = _shown_path(item.path)
    name = item.nodeid.partition("::")[2] or item.name
    function = inspect.unwrap(item.function) if isinstance(item, pytest.Function) else None
    return Check(
        id=f"{area if item.path.is_relative_to(CONFORMANCE) else path}::{name}",
        nodeid=f"{path}::{name}",
        line=function.__code__.co_firstlineno - 1 if inspect.isfunction(function) else 0,
        area=area,
        level=next((mark.args[0] for mark in marks if mark.name == "level"), "standard"),
        promise=" ".join(((function and function.__doc__) or "").split("\n\n")[0].split()),
        markers=names,
    )


class RemoteCheck(pytest.Item):
    def __init__(self, *, check: Check, pool: Pool, **node: Any) -> None:
        super().__init__(**node)
        self.check = check
        self.pool = pool
        self.extra_keyword_matches.add(check.id)

    def runtest(self) -> None:
        raise pytest.UsageError("another plugin took over the run loop; turn it off, or use `torchvet check`")


class RemoteFile(pytest.Collector):
    def __init__(self, *, checks: list[Check], pool: Pool, label: str | None, **node: Any) -> None:
        super().__init__(**node)
        self._checks = checks
        self._pool = pool
        self._label = label

    def collect(self) -> Iterator[RemoteCheck]:
        for check in self._checks:
            name = labelled(check.nodeid.partition("::")[2], self._label)
            nodeid = f"{self.nodeid}::{name}"
            item = RemoteCheck.from_parent(self, name=name, nodeid=nodeid, check=check, pool=self._pool)
            for marker in check.markers:
                item.add_marker(_marker(self.config, marker))
            yield item


def remote_files(session: pytest.Session, pool: Pool, checks: Sequence[Check], label: str | None) -> list[RemoteFile]:
    return [
        RemoteFile.from_parent(
            session,
            name=path.rpartition("/")[2],
            nodeid=path,
            path=session.config.rootpath / path,
            checks=list(in_file),
            pool=pool,
            label=label,
        )
        for path, in_file in groupby(checks, key=lambda check: check.nodeid.partition("::")[0])
    ]


@cache
def _marker(config: pytest.Config, name: str) -> pytest.MarkDecorator:
    if not any(line.startswith((f"{name}:", f"{name}(")) for line in config.getini("markers")):
        config.addinivalue_line("markers", f"{name}: a marker of a torchvet check")
    marker: pytest.MarkDecorator = getattr(pytest.mark, name)
    return marker
