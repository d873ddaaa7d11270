"""Passing results on to pytest's own hooks, so that its terminal, cache and JUnit XML show them."""

from __future__ import annotations

import textwrap
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import pytest

from torchvet.results.baseline import Expectation, added_fingerprints
from torchvet.results.commands import command_line
from torchvet.results.records import CheckRecord
from torchvet.results.text import printable
from torchvet.results.vocabulary import DEFECTS, WENT_WRONG
from torchvet.runner.messages import Check
from torchvet.runner.recorder import fails_the_run
from torchvet.runner.targets import SUITE

_LETTERS = {"crash": "C", "timeout": "T", "error": "E", "unsupported": "u", "notrun": "n"}


def say(config: pytest.Config, line: str) -> None:
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        terminal.write_line(line)
        terminal.flush()


def interject(config: pytest.Config, line: str) -> None:
    """Say it on a line of its own, between the letters of the checks."""
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    # Under -q pytest does not end its row of letters.
    say(config, f"\n{line}" if terminal and not terminal.showfspath else line)


def relay_check(
    item: pytest.Item,
    check: Check,
    record: CheckRecord,
    expected: Expectation | None,
    rerun: Sequence[str],
    out: Path | None,
    is_excused: bool,
) -> None:
    """The defects of a backend that `is_excused` do not fail the run."""
    location = check.location(item.name)
    fields: dict[str, Any] = {"outcome": "passed", "longrepr": None}
    if fails_the_run(record) and record.outcome != "notrun" and not (is_excused and record.outcome in DEFECTS):
        fields = {
            "outcome": "failed",
            "longrepr": _account(record, expected, [*rerun, check.id]) + _script(record, out),
        }
    elif record.outcome != "pass":
        reason = f"{record.outcome}: {record.message.partition(chr(10))[0]}"
        fields = {"outcome": "skipped", "longrepr": (location[0], check.line + 1, reason)}
        if record.outcome in WENT_WRONG:
            fields["wasxfail"] = f"in the baseline: {printable(expected.explanation)}" if expected else reason
    properties = [("backend", record.backend), ("check", record.id), ("outcome", record.outcome)]
    if record.baseline == "flaky":
        properties.append(("flaky", ", ".join(record.attempts)))
    _log(
        item.config,
        item.nodeid,
        location,
        properties,
        duration=record.duration,
        vet_outcome=record.outcome,
        **fields,
    )


def relay_objection(config: pytest.Config, name: str, backend: str, message: str) -> None:
    """A failure of the run that is no one check's. As a failed test, it reaches JUnit XML and the exit status."""
    title = f"{name}[{backend}]"
    location = (SUITE, 0, title)
    _log(
        config,
        f"{SUITE}::{title}",
        location,
        [("backend", backend)],
        outcome="failed",
        longrepr=printable(message),
    )


def progress_status(report: pytest.TestReport) -> tuple[str, str, str] | None:
    """The category, letter and word for outcomes that pytest has no name for."""
    outcome = getattr(report, "vet_outcome", None)
    if outcome not in _LETTERS or hasattr(report, "wasxfail"):
        return None
    return "failed" if report.failed else outcome, _LETTERS[outcome], outcome.upper()


def _account(record: CheckRecord, expected: Expectation | None, rerun: Sequence[str]) -> str:
    summary, _, details = record.message.partition("\n")
    lines = [f"{record.outcome}: {summary}" if summary else record.outcome, ""]
    if record.promise:
        lines.append(f"Promised: {printable(record.promise)}")
    if record.attempts:
        flaky = "flaky; " if record.baseline == "flaky" else ""
        lines.append(f"Attempts: {flaky}{', then '.join(record.attempts)} in a fresh worker")
    if expected:
        reason = f" ({printable(expected.explanation)})" if expected.explanation else ""
        lines.append(f"Baseline: {record.baseline}; it expects {' or '.join(expected.outcomes)}{reason}")
        lines += [f"New:      {one}" for one in added_fingerprints(expected.defects, record.fingerprints)]
    if details.strip():
        lines += ["Happened:", textwrap.indent(details.strip("\n"), "  ")]
    return "\n".join([*lines, f"Rerun:    {printable(command_line(rerun))}"])


def _script(record: CheckRecord, out: Path | None) -> str:
    if not record.reproducer:
        return ""
    if out is None:  # it would be lost
        return f"\nScript:\n{textwrap.indent(printable(record.reproducer), '  ')}"
    command = ["torchvet", "repro", str(out), record.id, "--backend", record.backend]
    return f"\nScript:   {printable(command_line(command))}"


def _log(
    config: pytest.Config,
    nodeid: str,
    location: tuple[str, int, str],
    properties: Sequence[tuple[str, object]],
    **call: Any,
) -> None:
    def report(when: Literal["setup", "call", "teardown"], **fields: Any) -> None:
        made = pytest.TestReport(nodeid, location, {}, when=when, start=now, stop=now, **fields)
        config.hook.pytest_runtest_logreport(report=made)

    now = time.time()
    report("setup", outcome="passed", longrepr=None)
    report("call", **call)
    report("teardown", outcome="passed", longrepr=None, user_properties=properties)
    config.hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        # It would keep every setup and teardown, which say nothing and fill a quarter of the parent's memory.
        terminal.stats.get("", []).clear()
