"""Text going into and coming out of stored files."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from torchvet.errors import TorchvetError, clipped

if TYPE_CHECKING:
    from pydantic import ValidationError

# Characters of one message that are stored.
MOST_MESSAGE = 100_000
SIZE_UNITS = {"k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}
# Of a baseline or a rules file.
_DOCUMENT_BYTES = 64 * 2**20


@contextmanager
def open_text(path: Path, what: str) -> Iterator[TextIO]:
    """UTF-8 with or without a BOM, or UTF-16 as PowerShell writes it. Other bytes become lone surrogates."""
    try:
        with path.open("rb") as file:
            is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            encoding, errors = ("utf-16", "replace") if is_utf16 else ("utf-8-sig", "surrogateescape")
            with io.TextIOWrapper(file, encoding, errors) as text:
                yield text
    except OSError as error:
        raise TorchvetError(f"cannot read {what} {path}: {error.strerror}") from error


def size_of(path: Path, what: str, most: int) -> int:
    """Refuses a file that is too large without reading any of it."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise TorchvetError(f"cannot read {what} {path}: {error.strerror}") from error
    if size > most:
        raise TorchvetError(f"{what} {path} is over the limit of {format_size(most)}")
    return size


def read_text(path: Path, what: str) -> str:
    """The whole of a baseline or a rules file."""
    size_of(path, what, _DOCUMENT_BYTES)
    with open_text(path, what) as file:
        text = file.read(_DOCUMENT_BYTES)
    try:
        text.encode()
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise TorchvetError(f"{what} {path} is not UTF-8 or UTF-16 text (line {line})") from error
    return text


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


def format_size(size: float) -> str:
    """Bytes in the units that `--max-memory` takes, where 1 GB is 2**30."""
    for unit in "tgmk":
        if abs(size) >= SIZE_UNITS[unit]:
            return f"{size / SIZE_UNITS[unit]:.4g} {unit.upper()}B"
    return f"{size:.0f} bytes"


def with_prefix(value: float, unit: str) -> str:
    """Three digits, as in 12.3 ms or 4.5 GFLOP/s. Units that are words take no prefix."""
    prefixes = {1e12: "T", 1e9: "G", 1e6: "M", 1e3: "k", 1.0: "", 1e-3: "m", 1e-6: "u"}
    rounded = float(f"{value:.3g}")
    if unit.islower() and (unit != "s" or rounded >= 1):
        return f"{rounded:,.10g} {unit}"
    scale = next((scale for scale in prefixes if rounded >= scale), 1e-6)
    return f"{rounded / scale:.3g} {prefixes[scale]}{unit}"


def anonymous(text: str) -> str:
    """Shorten the paths of this machine, so that results can be published."""
    for folder, replacement in _known_folders():
        text = re.sub(folder, replacement, text)
    return text


def from_home(path: Path) -> str:
    """A path that names no user, and that `expanduser` turns back."""
    home = Path.home()
    return f"~/{path.relative_to(home).as_posix()}" if home.name and path.is_relative_to(home) else str(path)


@cache
def _known_folders() -> list[tuple[str, str]]:
    # Imported here, since `select_device` loads this module and has no use for them.
    import sysconfig

    from torchvet import bundled

    libraries = [Path(sysconfig.get_path(name)) for name in ("purelib", "platlib", "stdlib")]
    folders = dict.fromkeys([bundled.CONFORMANCE.parent, bundled.PACKAGE.parent, *libraries], "")
    folders.setdefault(Path.home(), "~/")
    longest_first = sorted((folder for folder in folders if folder.name), key=lambda folder: -len(str(folder)))
    patterns = [(rf"{_spellings(folder)}(?:\\\\|[\\/])", folders[folder]) for folder in longest_first]
    return [*patterns, (rf"{_spellings(Path.home())}(?![\w-])", "~")] if Path.home().name else patterns


def _spellings(folder: Path) -> str:
    """Windows writes a path in any case, with either slash, and in a `repr` with two."""
    pattern = r"(?:\\\\|[\\/])".join(map(re.escape, re.split(r"[\\/]", str(folder))))
    return rf"(?<![\w.])(?i:{pattern})" if folder.drive else rf"(?<![\w.]){re.escape(str(folder))}"


def as_comments(text: str) -> str:
    """Lines of Python. In the first two, `coding:` would name the file's encoding."""
    lines = re.sub(r"coding(?=[:=])", "coding ", printable(text)).split("\n")
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)
