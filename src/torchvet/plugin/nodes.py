"""Stand-ins, in the parent's session, for the checks that workers collected."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby
from typing import Any

import pytest

from torchvet.plugin.messages import Check, labelled
from torchvet.plugin.runner import Runner


class RemoteCheck(pytest.Item):
    def __init__(self, *, check: Check, runner: Runner, **node: Any) -> None:
        super().__init__(**node)
        self.check = check
        self.runner = runner
        self.extra_keyword_matches.add(check.id)

    def runtest(self) -> None:
        raise pytest.UsageError("another plugin took over the run loop; turn it off, or use `torchvet check`")


class RemoteFile(pytest.Collector):
    def __init__(self, *, checks: list[Check], runner: Runner, label: str | None, **node: Any) -> None:
        super().__init__(**node)
        self._checks = checks
        self._runner = runner
        self._label = label

    def collect(self) -> Iterator[RemoteCheck]:
        for check in self._checks:
            name = labelled(check.nodeid.partition("::")[2], self._label)
            nodeid = f"{self.nodeid}::{name}"
            item = RemoteCheck.from_parent(self, name=name, nodeid=nodeid, check=check, runner=self._runner)
            for marker in check.markers:
                item.add_marker(_marker(self.config, marker))
            yield item


def remote_files(
    session: pytest.Session, runner: Runner, checks: Sequence[Check], label: str | None
) -> list[RemoteFile]:
    return [
        RemoteFile.from_parent(
            session,
            name=path.rpartition("/")[2],
            nodeid=path,
            path=session.config.rootpath / path,
            checks=list(in_file),
            runner=runner,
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
