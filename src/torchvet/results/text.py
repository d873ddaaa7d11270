"""Text going into and coming out of stored files."""

from __future__ import annotations

import codecs
import re
import sysconfig
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from torchvet import bundled
from torchvet.errors import TorchvetError


def read_text(path: Path, what: str) -> str:
    """A file's text, from UTF-8 with or without a BOM, or from UTF-16 as PowerShell writes it."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TorchvetError(f"cannot read {what} {path}: {error.strerror}") from error
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        # Not final: a killed writer may have left half a character at the end.
        return codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8-sig")().decode(data, final=False)
    except UnicodeDecodeError as error:
        raise TorchvetError(f"{what} {path} is not UTF-8 or UTF-16 text (byte {error.start})") from error


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    where = ".".join(str(part) for part in problem["loc"])
    return f"{where}: {problem['msg']}" if where else problem["msg"]


def printable(text: str) -> str:
    """Spell out control characters and broken Unicode, which could drive a terminal or spoil a file."""
    unsafe = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(unsafe, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def anonymous(text: str) -> str:
    """Shorten the paths of this machine, so that results can be published."""
    for folder, replacement in _known_folders():
        text = re.sub(rf"(?<![\w.]){re.escape(folder)}[\\/]", replacement, text)
    return text


@cache
def _known_folders() -> list[tuple[str, str]]:
    libraries = [Path(sysconfig.get_path(name)) for name in ("purelib", "platlib", "stdlib")]
    folders = dict.fromkeys([bundled.CONFORMANCE.parent, bundled.PACKAGE.parent, *libraries], "")
    folders.setdefault(Path.home(), "~/")
    named = [(str(folder), short) for folder, short in folders.items() if folder.name]
    return sorted(named, key=lambda pair: -len(pair[0]))
