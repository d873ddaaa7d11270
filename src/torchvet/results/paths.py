"""Shortening this machine's paths, so that they name no user."""

from __future__ import annotations

import re
import sysconfig
from functools import cache
from pathlib import Path

from torchvet import bundled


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
