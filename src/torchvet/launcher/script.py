"""The user's command line, and running it as `python` would."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import NamedTuple

from torchvet.errors import TorchvetError

_OURS = str(Path(__file__).parents[1]) + os.sep


class Script(NamedTuple):
    # A file, or with `is_module` a module's name.
    name: str
    is_module: bool
    arguments: Sequence[str]

    @classmethod
    def parse(cls, words: Sequence[str]) -> Script:
        """From what would follow `python`."""
        is_module = list(words[:1]) == ["-m"]
        if len(words) <= is_module:
            raise TorchvetError("name a script after --, as in `-- train.py --epochs 3` or `-- -m package.train`")
        name = words[is_module]
        if not (is_module or Path(name).is_file()):
            is_interpreter = Path(name).stem.rstrip("0123456789.") in ("python", "py")
            raise TorchvetError(
                f"leave out {name!r}: the script comes right after --"
                if is_interpreter
                else f"the script {name} {'is a folder' if Path(name).is_dir() else 'does not exist'}"
            )
        return cls(name, is_module, words[1 + is_module :])

    @property
    def words(self) -> list[str]:
        return [*["-m"] * self.is_module, self.name, *self.arguments]

    def run(self) -> None:
        """As `__main__`, which it stays for the threads and exit handlers that it leaves."""
        main = sys.modules["__main__"] = ModuleType("__main__")
        vars(main)["__builtins__"] = builtins
        sys.argv[:] = [self.name, *self.arguments]
        if not getattr(sys.flags, "safe_path", False):
            sys.path.insert(0, str(Path.cwd() if self.is_module else Path(self.name).resolve().parent))
        if self.is_module:
            runpy._run_module_as_main(self.name)  # type: ignore[attr-defined]
        else:
            path = Path(self.name).absolute()
            main.__file__, main.__loader__ = str(path), SourceFileLoader("__main__", str(path))
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(main))


def own_traceback(trace: TracebackType | None) -> TracebackType | None:
    """Without torchvet's frames, as it would be under `python`."""
    kept = []
    while trace:
        kept += [trace] * (not trace.tb_frame.f_code.co_filename.startswith(_OURS))
        trace = trace.tb_next
    while kept and kept[0].tb_frame.f_code.co_filename == "<string>":
        del kept[0]
    for entry in reversed(kept):
        trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return trace
