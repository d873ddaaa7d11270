"""Text going into and coming out of stored files."""

from __future__ import annotations

import codecs
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from torchvet.errors import TorchvetError

if TYPE_CHECKING:
    from pydantic import ValidationError


def read_text(path: Path, what: str) -> str:
    """A file's text, from UTF-8 with or without a BOM, or from UTF-16 as PowerShell writes it."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TorchvetError(f"cannot read {what} {path}: {error.strerror}") from error
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        # Not final: a killed writer may have left half a character at the end.
        text = codecs.getincrementaldecoder("utf-16" if is_utf16 else "utf-8")().decode(data, final=False)
    except UnicodeDecodeError as error:
        raise TorchvetError(f"{what} {path} is not UTF-8 or UTF-16 text (byte {error.start})") from error
    return text.removeprefix("\ufeff")


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    where = ".".join(str(part) for part in problem["loc"])
    return f"{where}: {problem['msg']}" if where else problem["msg"]


def printable(text: str) -> str:
    """Spell out control characters and broken Unicode, which could drive a terminal or spoil a file."""
    if text.isprintable():
        return text
    unsafe = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(unsafe, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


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
        text = re.sub(rf"(?<![\w.]){re.escape(folder)}[\\/]", replacement, text)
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
    named = [(str(folder), short) for folder, short in folders.items() if folder.name]
    return sorted(named, key=lambda pair: -len(pair[0]))
