"""Where in a job an operator is called: the module, and the line of source."""

from __future__ import annotations

import linecache
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch
from torch import nn

import torchvet

_OURS = tuple(str(Path(package.__file__ or "").parent / "x")[:-1] for package in (torch, torchvet))
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")})


class Site(NamedTuple):
    module: str = ""
    # The innermost outside torch and, if that is a library's, the user's own.
    lines: tuple[str, ...] = ()


class Sites:
    """A backward operator has the site of the forward call that it belongs to."""

    def __init__(self, model: nn.Module) -> None:
        self._names = {id(module): ".".join(filter(None, ("model", name))) for name, module in model.named_modules()}
        self._by_node: dict[int, Site] = {}

    def current(self) -> Site:
        if node := torch._C._current_autograd_node():
            return self._by_node.get(node._sequence_nr(), Site())
        site = self._from_the_stack()
        # Autograd numbers a call's node just before the call gets here.
        self._by_node.setdefault(torch.autograd._get_sequence_nr() - 1, site)  # type: ignore[attr-defined]
        return site

    def _from_the_stack(self) -> Site:
        module, lines, has_own_line = "", list[str](), False
        frame: FrameType | None = sys._getframe()
        while frame and not (module and has_own_line):
            file = frame.f_code.co_filename
            if not module and frame.f_code.co_name == "_call_impl":
                module = self._names.get(id(frame.f_locals.get("self")), "")
            elif not (has_own_line or file.startswith((*_OURS, "<"))):
                has_own_line = not file.startswith(_LIBRARIES)
                if has_own_line or not lines:
                    lines.append(f"{_short(file)}:{frame.f_lineno}: {linecache.getline(file, frame.f_lineno).strip()}")
            frame = frame.f_back
        return Site(module, tuple(lines))


def _short(file: str) -> str:
    return Path(file).relative_to(Path.cwd()).as_posix() if Path(file).is_relative_to(Path.cwd()) else file
