"""The one screen that ends `torchvet run`."""

from __future__ import annotations

from collections.abc import Iterator

from torchvet.analysis.columns import Column
from torchvet.analysis.matrix import Matrix
from torchvet.errors import clipped
from torchvet.report import answers, sentences
from torchvet.report.defect_list import worst_defects
from torchvet.results.text import on_one_line

_MOST_DETAIL = 400


def closing_lines(matrix: Matrix) -> Iterator[str]:
    """The CPU gets one line, unless it is all that there is."""
    others = [column for column in matrix.columns if column.backend.adapter != "cpu"]
    for column in matrix.columns:
        if others and column not in others:
            count = len(matrix.assessments[column].defects)
            yield f"{column.title}, the reference: {count or 'no'} defect{'s' * (count != 1)}."
        else:
            yield from (on_one_line(line) for line in _about(matrix, column))


def _about(matrix: Matrix, column: Column) -> Iterator[str]:
    yield ""
    if not column.backend.available:
        yield clipped(sentences.unavailability(column.backend), _MOST_DETAIL)
        return
    yield sentences.introduce(column.backend)
    if (state := matrix.state(column)) != "finished":
        yield f"Its run is {state}."
    training, speed = answers.can_train(matrix, column), answers.is_worth_it(matrix, column)
    yield f"Can I train on it? {training.headline}."
    yield f"  {clipped(training.detail.partition(' The worst: ')[0], _MOST_DETAIL)}"
    yield from worst_defects(matrix.assessments[column].defects)
    yield f"Is it worth it? {speed.headline}. {clipped(speed.detail, _MOST_DETAIL)}"
