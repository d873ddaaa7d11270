"""The doctor's findings in words."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from torchvet.report import sentences
from torchvet.results.reader import Diagnosis
from torchvet.results.records import BackendRecord, DiagnosisRecord, FindingRecord
from torchvet.results.text import printable
from torchvet.results.units import format_size, with_prefix

_CAUSES = {"job": "the job's own", "backend": "the backend's", "unknown": "cause unknown"}


class Outline(NamedTuple):
    # In a box of 300 by 60.
    points: str
    caption: str


def headline(exam: Diagnosis) -> str:
    if count := len(exam.findings):
        return f"{count} finding{'s' * (count > 1)}"
    return "No findings" if exam.summary.complete else "No findings, but the examination is incomplete"


def title(finding: FindingRecord) -> str:
    return f"{finding.kind} ({_CAUSES[finding.cause]}): {finding.where}"


def closing_lines(summary: DiagnosisRecord) -> Iterator[str]:
    yield from summary.notes
    if summary.start:
        yield "Start: " + ", ".join(f"{part} {seconds:.1f} s" for part, seconds in summary.start.items()) + "."
    if summary.device_seconds:
        line = f"A step takes {with_prefix(summary.device_seconds, 's')}"
        if summary.cpu_seconds and summary.speedup and summary.speedup_low and summary.speedup_high:
            interval = " to ".join(map(sentences.factor, (summary.speedup_low, summary.speedup_high)))
            line += f", and {with_prefix(summary.cpu_seconds, 's')} on the CPU: "
            line += f"the device is {sentences.comparison(summary.speedup)} (a speed-up of {interval})"
        yield f"{line}."
    yield summary.advice


def outline(curve: Any) -> Outline | None:
    """None unless it is a curve, since a record's figures may be anything."""
    with suppress(TypeError, KeyError, ValueError, ArithmeticError):
        along, sizes = ([float(value) for value in values] for values in zip(*curve["points"], strict=True))
        low, width = min(sizes), along[-1] - along[0]
        height = max(sizes) - low or 1.0
        pairs = zip(along, sizes, strict=True)
        points = " ".join(
            f"{300 * (at - along[0]) / width:.0f},{60 - 60 * (size - low) / height:.0f}" for at, size in pairs
        )
        ends = (f"{format_size(sizes[end])} at {curve['along']} {along[end]:g}" for end in (0, -1))
        return Outline(points, f"Readings of {curve['name']}: from {next(ends)} to {next(ends)}")
    return None


def in_the_terminal(backend: BackendRecord, exam: Diagnosis, repro_command: str) -> str:
    parts = [f"{headline(exam)}: {exam.summary.job} on {sentences.introduce(backend)}"]
    for number, finding in enumerate(exam.findings, start=1):
        lines = [finding.message, finding.evidence, f"Remedy: {finding.remedy}"]
        lines += [f"Reproducer: {repro_command}"] * bool(finding.reproducer)
        parts.append(f"{number}. {title(finding)}\n" + textwrap.indent("\n".join(lines), "   "))
    return printable("\n\n".join([*parts, "\n".join(closing_lines(exam.summary))]))
