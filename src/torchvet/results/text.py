"""Making text from users and backends safe to store and to print."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torchvet.errors import clipped

if TYPE_CHECKING:
    from pydantic import ValidationError

# Characters of one message that are stored.
MOST_MESSAGE = 100_000


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """JSON's kinds of values, with every string in them changed."""
    if isinstance(value, dict):
        return {map_text(key, change): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    where = ".".join(str(part) for part in problem["loc"])
    return printable(clipped(f"{where}: {problem['msg']}" if where else problem["msg"]))


def printable(text: str) -> str:
    """Spell out control characters and broken Unicode, which could drive a terminal or spoil a file."""
    if text.replace("\n", "").isprintable():
        return text
    unsafe = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
    return re.sub(unsafe, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def on_one_line(text: str) -> str:
    """So that a backend's words cannot pass for a line of torchvet's own."""
    return printable(text).replace("\n", " ")


def as_comments(text: str) -> str:
    """Lines of Python. In the first two, `coding:` would name the file's encoding."""
    lines = re.sub(r"coding(?=[:=])", "coding ", printable(text)).split("\n")
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)
