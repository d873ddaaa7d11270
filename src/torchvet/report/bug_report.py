"""One check's result, as Python text to paste into a bug report."""

from __future__ import annotations

import ast

import torchvet
from torchvet.bundled import CONFORMANCE
from torchvet.report import sentences
from torchvet.results.commands import command_line, rerun_command
from torchvet.results.records import BackendRecord, CheckRecord, RunRecord
from torchvet.results.text import printable
from torchvet.results.vocabulary import AREAS


def bug_report(check: CheckRecord, backend: BackendRecord, run: RunRecord) -> str:
    if check.reproducer:
        return printable(check.reproducer)
    index = backend.backend.partition(":")[2]
    name = f"{backend.adapter_file}{index and ':'}{index}" if backend.adapter_file else backend.backend
    wrote = run.versions.get("torchvet", "unknown")
    remarks = [
        f"{check.id}: {check.outcome}",
        *check.message.splitlines(),
        "",
        f"Rerun: {command_line([*rerun_command(name, run.options), check.id])}",
        f"Device: {sentences.title(backend)}, {backend.device_name}",
        f"Environment: {sentences.versions(backend)}; Python {run.versions.get('python')}; {run.os}; torchvet {wrote}",
    ]
    source = _source(check)
    if source is None:
        remarks.append("Its source is not in this torchvet's suite.")
    elif wrote != torchvet.__version__:
        remarks.append(f"The source below is that of torchvet {torchvet.__version__}.")
    comments = [f"# {line}".rstrip() for line in printable("\n".join(remarks)).splitlines()]
    return "\n".join([*comments, *(["", source] if source else [])]) + "\n"


def _source(check: CheckRecord) -> str | None:
    """The check's function, after the imports, constants and helpers of its file that it uses."""
    area, _, name = check.id.partition("[")[0].partition("::")
    for path in sorted((CONFORMANCE / area).glob("test_*.py")) if area in AREAS else ():
        text = path.read_text(encoding="utf-8")
        statements = ast.parse(text).body
        needed: list[ast.stmt] = [
            node for node in statements if isinstance(node, ast.FunctionDef) and node.name == name
        ]
        for node in needed:  # it grows
            used = {part.id if isinstance(part, ast.Name) else getattr(part, "arg", "") for part in ast.walk(node)}
            needed += [other for other in statements if other not in needed and _defines(other) & used]
        if needed:
            lines = text.splitlines()
            parts = [_text(node, lines) for node in statements if node in needed]
            return "\n".join([f"# From conformance/{area}/{path.name}", *parts]).rstrip()
    return None


def _defines(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}


def _text(node: ast.stmt, lines: list[str]) -> str:
    first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
    gap = "\n\n" if isinstance(node, ast.FunctionDef | ast.ClassDef) else ""
    return gap + "\n".join(lines[first - 1 : node.end_lineno])
