"""One check's result, or one defect, as Python text to paste into a bug report."""

from __future__ import annotations

import torchvet
from torchvet.analysis.columns import Column
from torchvet.analysis.defects import Defect, Result
from torchvet.bundled import CONFORMANCE
from torchvet.report import sentences
from torchvet.report.check_source import find_check, source_in_its_file, standalone_script
from torchvet.results.commands import command_line, rerun_command
from torchvet.results.records import BackendRecord, RunRecord
from torchvet.results.text import as_comments, printable
from torchvet.results.vocabulary import WENT_WRONG

_LINES_AT_EACH_END = 12


def defect_script(defect: Defect, column: Column) -> str:
    backend, run = column.backend, max(reversed(column.runs), key=lambda run: run.command == "check")
    check, symptom = defect.example
    # A check's own script is of its worst call, which may have another cause.
    is_alone = len(check.symptoms) < 2
    script = symptom.reproducer or (check.reproducer if is_alone else "")
    return _comments([defect.title, ""]) + (
        printable(script) or bug_report(check._replace(reproducer=""), backend, run)
    )


def bug_report(check: Result, backend: BackendRecord, run: RunRecord) -> str:
    if check.reproducer:
        return printable(check.reproducer)
    index = backend.backend.partition(":")[2]
    name = f"{backend.adapter_file}{index and ':'}{index}" if backend.adapter_file else backend.backend
    wrote = run.versions.get("torchvet", "unknown")
    remarks = [
        f"{check.id}: {check.outcome}",
        *_shortened(check.message.splitlines()),
        "",
        f"Rerun: {command_line([*rerun_command(name, run.options), check.id])}",
        f"Device: {sentences.title(backend)}, {backend.device_name}",
        f"Environment: {sentences.versions(backend)}; Python {run.versions.get('python')}; {run.os}; torchvet {wrote}",
    ]
    if not (found := find_check(check.id)):
        return _comments([*remarks, "Its source is not in this torchvet's suite."])
    if wrote != torchvet.__version__:
        remarks.append(f"The source below is that of torchvet {torchvet.__version__}.")
    remarks.append(f"From conformance/{found[0].relative_to(CONFORMANCE).as_posix()}")
    has_failed = check.outcome in (*WENT_WRONG, "unsupported")
    if has_failed and (script := standalone_script(check.id, printable(backend.loading))):
        return _comments([*remarks, "It needs pytest, and exits with an error while the defect stands."]) + script
    remarks.append("This source needs torchvet's own fixtures, so run it with the command above.")
    return f"{_comments(remarks)}\n{source_in_its_file(*found)}\n"


def _shortened(lines: list[str]) -> list[str]:
    """A stack is at a message's end."""
    return (
        lines
        if len(lines) <= 2 * _LINES_AT_EACH_END
        else [*lines[:_LINES_AT_EACH_END], "...", *lines[-_LINES_AT_EACH_END:]]
    )


def _comments(remarks: list[str]) -> str:
    return as_comments("\n".join(remarks))
