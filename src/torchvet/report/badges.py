"""A badge for each backend: the highest tier that it has earned."""

from __future__ import annotations

from html import escape

from torchvet.analysis.columns import Column, slug
from torchvet.analysis.matrix import Matrix
from torchvet.errors import clipped
from torchvet.report import answers

# Every badge starts with this.
OPENING = '<svg xmlns="http://www.w3.org/2000/svg" class="torchvet"'
_GREEN, _BLUE, _RED, _AMBER, _GREY = "#1a7f37", "#0b62c4", "#c4262e", "#8a6100", "#66707b"


def badges(matrix: Matrix) -> dict[str, str]:
    """By file name. A backend with several columns has one for each, and one that says what holds for all."""
    files = {}
    by_backend: dict[str, list[Column]] = {}
    for column in matrix.columns:
        by_backend.setdefault(slug(column.backend.adapter), []).append(column)
    for name, columns in by_backend.items():
        ran = [column for column in columns if column.backend.state != "absent"] or columns
        _, message, colour = min(_verdict(matrix, column) for column in ran)
        caveat = next((f" ({column.backend.caveat})" for column in ran if column.backend.caveat), "")
        files[f"{name}.svg"] = _badge(columns[0].backend.adapter + caveat, message, colour)
    for column in matrix.columns:
        files.setdefault(f"{column.name}.svg", _badge(column.title, *_verdict(matrix, column)[1:]))
    return files


def _verdict(matrix: Matrix, column: Column) -> tuple[float, str, str]:
    """A rank, by which the worst is the least; then the words and the colour."""
    state, results = matrix.state(column), matrix.assessments[column].tiers
    if not column.backend.available:
        return 0, state, _RED if state in ("broken", "wrong") else _GREY
    if results["inference"] == "not earned":
        return 0, "no tier earned", _RED
    if results["inference"] == "not established":
        return 1, "not established", _AMBER
    if answers.contradiction(matrix, column, "float32") or answers.contradiction(matrix, column, "autocast"):
        return 1, "in doubt", _AMBER
    earned = [name for name, status in results.items() if status.startswith("earned")]
    words = " + ".join(earned[1:]) or ("inference only" if results["training"] == "not earned" else "inference")
    answer = answers.can_train(matrix, column)
    if answer.headline.startswith("Yes, except:") or any(results[name] != "earned" for name in earned):
        return len(earned) + 0.25, f"{words}, with exceptions", _AMBER
    if state != "finished":
        return len(earned) + 0.5, f"{words} ({state})", _AMBER
    return len(earned) + 1, words, _GREEN if answer.tone == "good" else _BLUE


def _badge(name: str, message: str, colour: str) -> str:
    label = f"torchvet: {clipped(' '.join(name.split()), 60)}"
    # `textLength` fits the words to these widths, whatever fonts the reader has.
    left, right = (round(6.2 * len(words)) + 14 for words in (label, message))
    title = escape(f"{label}: {message}")

    def words(text: str, start: int, width: int) -> str:
        place = f'x="{start + 7}" y="14" textLength="{width - 14}" lengthAdjust="spacingAndGlyphs"'
        return f"<text {place}>{escape(text)}</text>"

    return (
        f'{OPENING} width="{left + right}" height="20" role="img" aria-label="{title}"><title>{title}</title>'
        f'<rect width="{left + right}" height="20" rx="3" fill="{colour}"/>'
        f'<path d="M3 0H{left}V20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3z" fill="#3d444d"/>'
        '<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">'
        f"{words(label, 0, left)}{words(message, left, right)}</g></svg>\n"
    )
