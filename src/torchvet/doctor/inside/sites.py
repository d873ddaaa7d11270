"""Where in a program an operator is called: the module, and the line of source."""

from __future__ import annotations

import linecache
import sys
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch
from torch import nn

from torchvet.calls.sources import is_internal, is_users


class Site(NamedTuple):
    module: str = ""
    # The innermost outside torch and, if that is a library's, the user's own.
    lines: tuple[str, ...] = ()


class Sites:
    """A backward operator has the site of the forward call that it belongs to."""

    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._by_node: dict[int, Site] = {}

    def knows(self, model: nn.Module) -> bool:
        return id(model) in self._names

    def add(self, model: nn.Module, root: str = "model") -> None:
        self._names |= {id(module): ".".join(filter(None, (root, name))) for name, module in model.named_modules()}

    def current(self) -> Site:
        if node := torch._C._current_autograd_node():
            return self._by_node.get(node._sequence_nr(), Site())
        site = self.of_the_stack()
        # Autograd numbers a call's node just before the call gets here.
        self._by_node.setdefault(torch.autograd._get_sequence_nr() - 1, site)  # type: ignore[attr-defined]
        return site

    def forget_nodes(self) -> None:
        """Call it after a step, or their number would look like a leak."""
        self._by_node.clear()

    def of_the_stack(self) -> Site:
        module, lines, has_own_line = "", list[str](), False
        frame: FrameType | None = sys._getframe()
        while frame and not (module and has_own_line):
            file = frame.f_code.co_filename
            if not module and frame.f_code.co_name == "_call_impl":
                module = self._names.get(id(frame.f_locals.get("self")), "")
            elif not (has_own_line or is_internal(file)):
                has_own_line = is_users(file)
                if has_own_line or not lines:
                    lines.append(quoted(file, frame.f_lineno))
            frame = frame.f_back
        return Site(module, tuple(lines))


def quoted(file: str, line: int) -> str:
    short = Path(file).relative_to(Path.cwd()).as_posix() if Path(file).is_relative_to(Path.cwd()) else file
    return f"{short}:{line}: {linecache.getline(file, line).strip()}"
