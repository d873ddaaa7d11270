"""A comparison of two sets of results, as text, Markdown or JSON."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from torchvet.analysis.diff import KINDS, Change, Comparison
from torchvet.errors import clipped
from torchvet.report.markdown import document, table, text
from torchvet.results.text import on_one_line
from torchvet.results.vocabulary import WENT_WRONG


def regressions(comparisons: Sequence[Comparison]) -> int:
    return sum(change.is_regression for one in comparisons for change in one.changes)


def as_text(comparisons: Sequence[Comparison], most: int | None) -> str:
    lines = []
    for one in comparisons:
        lines += [f"Backend {_title(one)}: {_tally(one)}", *(f"  * {note}" for note in _notes(one))]
        for heading, shown, more in _groups(one, most):
            lines.append(f"  {heading}")
            for change in shown:
                lines.append(f"    - {change.subject}: {change.old} -> {change.new}")
                lines += [f"      | {clipped(change.message)}"] if change.message else []
            lines += [f"    and {more:,} more; --all lists them"] if more else []
        lines.append("")
    return "".join(on_one_line(line) + "\n" for line in [*lines, _verdict(comparisons)])


def as_markdown(comparisons: Sequence[Comparison], most: int | None) -> str:
    def lines() -> Iterator[str]:
        yield f"# torchvet diff\n\n**{_verdict(comparisons)}**"
        yield from table(["Backend", "Changes"], [[text(_title(one)), _tally(one)] for one in comparisons])
        for one in sorted(comparisons, key=lambda one: not regressions([one])):
            if one.changes or one.defects or _notes(one):
                yield f"\n## {text(_title(one))}"
                yield from (f"\nNote: {text(note)}" for note in _notes(one))
            for heading, shown, more in _groups(one, most):
                rows = [[text(cell) for cell in (row.subject, row.old, row.new, row.message)] for row in shown]
                yield from table([heading, "Old", "New", "What happened"], rows)
                yield from [f"\nAnd {more:,} more."] if more else []

    return document(lines())


def as_json(comparisons: Sequence[Comparison]) -> str:
    columns = [
        {
            "old": one.old and one.old.name,
            "new": one.new and one.new.name,
            "compared": one.compared,
            "notes": _notes(one),
            "defects": [change._asdict() for change in one.defects],
            "changes": [change._asdict() for change in one.changes],
        }
        for one in comparisons
    ]
    return json.dumps({"regressions": regressions(comparisons), "columns": columns}, indent=2) + "\n"


def _verdict(comparisons: Sequence[Comparison]) -> str:
    added = [change.new for one in comparisons for change in one.changes if change.kind == "new"]
    wrong = sum(outcome.split()[0] in (*WENT_WRONG, "wrong", "failed") for outcome in added)
    besides = f" {wrong:,} new result{'s' * (wrong > 1)} went wrong." if wrong else ""
    if count := regressions(comparisons):
        return f"{count:,} regression{'s' * (count > 1)}.{besides}"
    if compared := sum(one.compared for one in comparisons):
        return f"No regression in the {compared:,} results that both sides have.{besides}"
    return "The two sides have no result in common, so nothing is known."


def _title(one: Comparison) -> str:
    return " -> ".join(dict.fromkeys(column.title for column in (one.old, one.new) if column))


def _tally(one: Comparison) -> str:
    counts = Counter(change.kind for change in (*one.defects, *one.changes))
    if counts:
        return ", ".join(
            f"{counts[kind]:,} {kind}{'s' * (counts[kind] > 1 and kind.endswith('defect'))}"
            for kind in KINDS
            if counts[kind]
        )
    return f"no change in {one.compared:,} results" if one.compared else "nothing to compare"


def _notes(one: Comparison) -> list[str]:
    """What else differs, since that is where the cause of a change is sought."""
    if not (one.old and one.new):
        return [f"Only the {'old' if one.old else 'new'} results have it."]
    old, new = (
        {"device": column.backend.device_name, "system": column.os, "scope": column.scope, **column.backend.versions}
        for column in (one.old, one.new)
    )
    notes = [
        f"{name}: {old.get(name) or 'none'} -> {new.get(name) or 'none'}"
        for name in old | new
        if old.get(name) != new.get(name)
    ]
    for side, column in (("old", one.old), ("new", one.new)):
        notes += [f"The {side} run was cut short."] if column.cut_short else []
        notes += [f"It is unavailable in the {side} results."] if not column.backend.available else []
    return notes


def _groups(one: Comparison, most: int | None) -> Iterator[tuple[str, list[Change], int]]:
    """A heading, the changes to show, and the number left out."""
    every = (*one.defects, *one.changes)
    for (kind, is_regression), group in groupby(every, key=lambda change: (change.kind, change.is_regression)):
        changes = list(group)
        shown = changes[:most]
        heading = f"{kind.upper() if is_regression else kind.capitalize()} ({len(changes):,})"
        yield heading, shown, len(changes) - len(shown)
