"""Writing a report's files into a folder, and never over a file of another kind."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from torchvet.analysis.matrix import Matrix
from torchvet.errors import TorchvetError
from torchvet.report import badges, markdown, spreadsheets
from torchvet.report.page import render
from torchvet.results.writer import explained, opening, replace_file, replacing, require_writable

_PAGE, _MARKDOWN, _BADGES = "index.html", "matrix.md", "badges"
# Each format's files, and the text by which an earlier report's are known.
_FILES = {
    "html": {_PAGE: render.SIGNATURE},
    "markdown": {_MARKDOWN: markdown.HEADING},
    "csv": dict.fromkeys(spreadsheets.TABLES, spreadsheets.FIRST_FIELD),
    "badges": {f"{_BADGES}/cpu.svg": badges.OPENING},
}


def require_report_folder(out: Path, formats: Collection[str]) -> None:
    for kind in formats:
        for name, signature in _FILES[kind].items():
            _require_own(out / name, signature)


def write_files(matrix: Matrix, out: Path, formats: Collection[str]) -> list[Path]:
    written = []
    if "html" in formats:
        with replacing(out / _PAGE) as file:
            render.write_page(matrix, file)
        written.append(out / _PAGE)
    if "markdown" in formats:
        replace_file(out / _MARKDOWN, markdown.markdown(matrix))
        written.append(out / _MARKDOWN)
    if "csv" in formats:
        for name, make in spreadsheets.TABLES.items():
            with replacing(out / name) as file:
                spreadsheets.write_csv(make(matrix), file)
            written.append(out / name)
    if "badges" in formats:
        _write_badges(badges.badges(matrix), out / _BADGES)
        written.append(out / _BADGES)
    return written


def _write_badges(files: dict[str, str], folder: Path) -> None:
    for name, badge in files.items():
        _require_own(folder / name, badges.OPENING)
        replace_file(folder / name, badge)
    # The badge of a backend that has left the matrix would go on vouching for it.
    for path in folder.glob("*.svg"):
        if path.name not in files and path.is_file() and badges.OPENING in opening(path):
            with explained(path):
                path.unlink()


def _require_own(path: Path, signature: str) -> None:
    require_writable(path)
    if path.is_file() and (start := opening(path)) and signature not in start:
        raise TorchvetError(f"{path} exists and is not from a torchvet report; choose another folder with --out")
