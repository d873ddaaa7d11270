"""The matrix as Markdown, within the size of a GitHub job summary."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from torchvet.analysis import tiers
from torchvet.analysis.columns import Column
from torchvet.analysis.matrix import Matrix
from torchvet.errors import clipped
from torchvet.report import answers, diagnosis, sentences
from torchvet.report.answers import ladders_of
from torchvet.results import cases
from torchvet.results.text import printable
from torchvet.results.vocabulary import TIERS, WENT_WRONG, Outcome

HEADING = "# torchvet matrix"
_MOST_FAILURES = 20
_MOST_DEFECTS = 10
_MOST_HEADLINE = 1200
# More would not fit a screen, and go into a further table.
_COLUMNS_A_TABLE = 8
# GitHub takes 1 MiB from a step. The rest is left for what the step adds.
MOST_BYTES = 1_000_000
_SHORTENED = "\n**This is as much as a job summary holds. The rest is left out.**\n"


def markdown(matrix: Matrix) -> str:
    return document(_lines(matrix))


def _lines(matrix: Matrix) -> Iterator[str]:
    yield HEADING
    yield from (f"\n**Note:** {text(notice)}" for notice in matrix.notices)
    yield from table(["Backend", "Can I train on it?", "Is it worth it?"], _answers(matrix))
    yield from _models(matrix)
    yield from _defects(matrix)
    yield from _diagnoses(matrix)
    yield "\n## Checks"
    for columns in _in_tables(matrix.columns):
        yield from _conformance(matrix, columns)
    yield "\nOnly **pass** counts as a pass. Tiers are of version 2 where the built-in models were tried."
    yield from _operators(matrix)
    yield from _speed([column for column in matrix.columns if column.benches])
    for column in matrix.columns:
        yield from _details(matrix, column)


def _answers(matrix: Matrix) -> Iterator[list[str]]:
    for column in matrix.columns:
        both = (answers.can_train(matrix, column), answers.is_worth_it(matrix, column))
        state = matrix.state(column)
        caveat = f", **{state}**" if state in ("cut short", "incomplete") else ""
        yield [
            text(column.title) + caveat,
            *(f"**{text(answer.headline, _MOST_HEADLINE)}.** {text(answer.detail, _MOST_HEADLINE)}" for answer in both),
        ]


def _models(matrix: Matrix) -> Iterator[str]:
    tried = [column for column in matrix.columns if matrix.assessments[column].version > 1]
    yield from ["\n## Models\n\nEach cell is inference / training / mixed precision."] if tried else []
    for columns in _in_tables(tried):
        tables = [matrix.assessments[column].models for column in columns]
        rows = [
            [text(model), *(" / ".join(cell.status for cell in own.get(model, {}).values()) for own in tables)]
            for model in dict.fromkeys(model for own in tables for model in own)
        ]
        yield from table(["Model", *(text(column.title) for column in columns)], rows)


def _defects(matrix: Matrix) -> Iterator[str]:
    for column in matrix.columns:
        if defects := matrix.assessments[column].defects:
            yield f"\n## Defects of {text(column.title)}"
            rows = [
                [one.kind, text(one.title), text(", ".join(one.models)), f"{len(one.checks):,}", text(one.workaround)]
                for one in defects[:_MOST_DEFECTS]
            ]
            yield from table(["Kind", "Defect", "Models", "Checks", "Workaround"], rows)
            if len(defects) > _MOST_DEFECTS:
                yield f"\nThe HTML page has {len(defects) - _MOST_DEFECTS:,} more."


def _diagnoses(matrix: Matrix) -> Iterator[str]:
    for column in matrix.columns:
        for exam in column.diagnoses:
            yield f"\n## The doctor on {text(exam.summary.job)}: {text(column.title)}"
            yield f"\n**{diagnosis.headline(exam)}.** {text(exam.summary.advice)}"
            rows = [[text(diagnosis.title(one)), text(one.message), text(one.remedy)] for one in exam.findings]
            yield from table(["Finding", "What happened", "Remedy"], rows) if rows else ()


def _conformance(matrix: Matrix, columns: Sequence[Column]) -> Iterator[str]:
    rows = [
        ["Device", *(text(column.backend.device_name or "none") for column in columns)],
        ["torch", *(text(column.backend.versions.get("torch", "unknown")) for column in columns)],
        ["System", *(text(column.os or "unknown") for column in columns)],
        ["Run", *(_state(matrix, column) for column in columns)],
        ["Scope", *(column.scope or "none" for column in columns)],
        ["Version of tiers", *(str(matrix.assessments[column].version) for column in columns)],
        *([f"Tier: {name}", *(matrix.assessments[column].tiers[name] for column in columns)] for name in TIERS),
        *([text(area), *(_cell(matrix.counts[column].get(area)) for column in columns)] for area in matrix.areas),
    ]
    return table(["", *(text(column.title) for column in columns)], rows)


def _operators(matrix: Matrix) -> Iterator[str]:
    if counts := matrix.support_counts:
        yield "\n## Operators\n\nPairs of an operator and a dtype, each by the worst of its checks."
        kinds = cases.SUPPORT[::-1]
        rows = [[text(column.title), *(str(counts[column][kind]) for kind in kinds)] for column in counts]
        yield from table(["Operators on", *(cases.MEANINGS[kind] for kind in kinds)], rows)
        for column in counts:
            if left_out := matrix.counts[column][cases.AREA]["notrun"]:
                yield f"\n**Note:** on {text(column.title)}, {left_out:,} of their checks did not run."


def _speed(timed: Sequence[Column]) -> Iterator[str]:
    if not timed:
        return
    yield "\n## Speed against the CPU"
    yield "\nThe CPU's time over the device's, with its interval. Above 1 the device is faster."
    for columns in _in_tables(timed):
        ladders = [{ladder.name: ladder for ladder in ladders_of(column)} for column in columns]
        rows = []
        for name in dict.fromkeys(name for own in ladders for name in own):
            rows.append(
                [f"**{text(name)}**", *(text(own[name].summary) if name in own else "not run" for own in ladders)]
            )
            rungs = [{rung.size: rung for rung in own[name].rungs} if name in own else {} for own in ladders]
            for size in sorted({size for own in rungs for size in own}):
                cells = [text(sentences.speed(own[size])) if size in own else "not run" for own in rungs]
                rows.append([text(f"{name}, size {size}"), *cells])
        yield from table(["Workload", *(text(column.title) for column in columns)], rows)


def _details(matrix: Matrix, column: Column) -> Iterator[str]:
    title, backend = text(column.title), column.backend
    checks = matrix.checks_of(column)
    failures = checks.loc[checks["outcome"].isin(WENT_WRONG), ["id", "outcome", "baseline", "message"]]
    if (state := matrix.state(column)) in ("unavailable", "broken", "wrong"):
        yield f"\n## {title} is {state}\n\nReason: {text(backend.reason.partition(chr(10))[0])}"
        yield from [f"\nTo get it: {text(backend.install)}"] if backend.install else []
    elif len(failures):
        yield f"\n## What went wrong on {title}\n\nOn {text(f'{backend.device_name}; {sentences.versions(backend)}')}"
        # What a baseline did not expect comes first, and then what blocks a tier.
        failures = failures.assign(
            known=~failures["baseline"].isin(["regressed", "flaky"]), minor=~failures["id"].isin(tiers.all_members())
        )
        shown = failures.sort_values(["known", "minor"], kind="stable").head(_MOST_FAILURES)
        rows = [
            [text(check), f"{outcome} ({standing})" if standing else outcome, text(message.partition("\n")[0])]
            for check, outcome, standing, message, *_ in shown.itertuples(index=False)
        ]
        yield from table(["Check", "Outcome", "What happened"], rows)
        if len(failures) > _MOST_FAILURES:
            yield f"\nThe HTML page has {len(failures) - _MOST_FAILURES:,} more."


def _state(matrix: Matrix, column: Column) -> str:
    state = matrix.state(column)
    shards = f", without {text(sentences.shards(column.missing_shards))}" if column.missing_shards else ""
    return state if state == "finished" else f"**{state}**{shards}"


def _cell(counts: Counter[Outcome] | None) -> str:
    if not counts:
        return "not run"
    return f"**{sentences.tally(counts)}**" if WENT_WRONG & counts.keys() else sentences.tally(counts)


def _in_tables(columns: Sequence[Column]) -> list[Sequence[Column]]:
    return [columns[first : first + _COLUMNS_A_TABLE] for first in range(0, len(columns), _COLUMNS_A_TABLE)]


def document(lines: Iterable[str]) -> str:
    """As many of the lines as fit, so the most important must come first."""
    kept: list[str] = []
    room = MOST_BYTES - len(_SHORTENED)
    for line in lines:
        room -= len(line.encode()) + 1
        if room < 0:
            return "".join(kept) + _SHORTENED
        kept.append(line + "\n")
    return "".join(kept)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield ""
    for cells in (header, ["---"] * len(header), *rows):
        yield f"| {' | '.join(cells)} |"


def text(raw: str, most: int = 300) -> str:
    """Text from a backend, on one line and with nothing left that Markdown or HTML would act on."""
    line = clipped(" ".join(printable(raw).split()), most)
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is no emphasis, and check ids read better without the backslashes.
    return re.sub(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", line)
