"""Markdown's tables and text, within the size of a GitHub job summary."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from torchvet.errors import clipped
from torchvet.results.text import printable

# GitHub takes 1 MiB from a step. The rest is left for what the step adds.
MOST_BYTES = 1_000_000
_SHORTENED = "\n**This is as much as a job summary holds. The rest is left out.**\n"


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


def text(raw: str) -> str:
    """Text from a backend, on one line and with nothing left that Markdown or HTML would act on."""
    line = clipped(" ".join(printable(raw).split()))
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    # An underscore inside a word is no emphasis, and check ids read better without the backslashes.
    return re.sub(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", line)
