"""Loading a workload by its name: a built-in one, hf:NAME, a pickle, or the user's FILE.py:FUNC."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import traceback
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

from torchvet.errors import TorchvetError, is_out_of_memory, one_line
from torchvet.results.vocabulary import HUGGING_FACE
from torchvet.worker.link import tick
from torchvet.workloads import hugging_face, pickling
from torchvet.workloads.models import BUILDERS
from torchvet.workloads.workload import Workload
from torchvet.workloads.zoo.jobs import REAL_BUILDERS

Sizing = Literal["none", "optional", "required"]


@contextmanager
def blaming(name: str, doing: str) -> Iterator[None]:
    """Whatever is raised inside is the fault of the workload with this name."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            raise
        raise blamed(name, doing, error) from error


def blamed(name: str, doing: str, error: BaseException) -> TorchvetError:
    if str(error).startswith(f"workload {name}: "):
        return TorchvetError(str(error))
    file = Path(name.rpartition(":")[0]).resolve()
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename) == file]
    cause = str(error) if isinstance(error, TorchvetError) else f"{doing} raised {one_line(error)}"
    return TorchvetError(f"workload {name}: {cause}" + (f" (line {lines[-1]})" if lines else ""))


class WorkloadFile:
    def __init__(self, name: str) -> None:
        self.name = name
        path, _, function = name.rpartition(":")
        with blaming(name, "importing the file"):
            self.module = _import(Path(path).resolve())
            self._build: Any = getattr(self.module, function, None)
            if not callable(self._build):
                raise TorchvetError(f"the file has no function {function}")
            parameters = inspect.signature(self._build).parameters.values()
        self._size = next((one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)), None)

    @property
    def sizing(self) -> Sizing:
        if self._size is None:
            return "none"
        return "required" if self._size.default is self._size.empty else "optional"

    def call(self, size: int | None) -> Any:
        """Without a size, the function's own default holds."""
        with blaming(self.name, "the function"):
            if size is None or self._size is None:
                return self._build()
            if self._size.kind is self._size.KEYWORD_ONLY:
                return self._build(**{self._size.name: size})
            return self._build(size)

    def build(self, size: int | None) -> Workload:
        if not isinstance(workload := self.call(size), Workload):
            returned = type(workload).__name__
            raise TorchvetError(f"workload {self.name}: the function returns {returned}, not a torchvet.Workload")
        return workload


def first_batches(workload: Workload, most: int, *, training: bool) -> list[Any]:
    field = "train_data" if training or workload.val_data is None else "val_data"
    data: Iterable[Any] = getattr(workload, field)
    if not (batches := list(islice(data, most))):
        raise TorchvetError(f"{field} yields no batches")
    return batches


@cache
def _import(path: Path) -> ModuleType:
    """As Python runs a script: its neighbours can be imported, and spawned loader workers find it by name."""
    sys.path.insert(0, str(path.parent))
    name = path.stem if path.stem not in sys.modules else f"workload_{zlib.crc32(bytes(path)):x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def sizing_of(name: str) -> Sizing:
    if name in BUILDERS or name in REAL_BUILDERS:
        return "required"
    if name.startswith(HUGGING_FACE):
        return "optional"
    if ":" not in name:
        raise TorchvetError(f"workload {name} is no model")
    return WorkloadFile(name).sizing


def build(name: str, size: int | None) -> Workload:
    if name in BUILDERS:
        workload = BUILDERS[name](size or 1)
    elif name in REAL_BUILDERS:
        with blaming(name, "building the model"):
            workload = REAL_BUILDERS[name](size or 1)
    elif name.startswith(HUGGING_FACE):
        with blaming(name, "loading the model"):
            workload = hugging_face.load(name.removeprefix(HUGGING_FACE), size or 1)
    elif name.endswith(pickling.SUFFIX):
        workload = pickling.unpack(Path(name))
    else:
        workload = WorkloadFile(name).build(size)
    tick()
    return workload
