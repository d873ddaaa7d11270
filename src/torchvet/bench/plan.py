"""What a bench is to measure. Imports nothing heavy, since option parsing needs it."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torchvet.errors import TorchvetError
from torchvet.options import DEFAULT_BUDGET
from torchvet.results.vocabulary import HUGGING_FACE, MODES, PRECISIONS, PRIMITIVE
from torchvet.worker.link import Message, Request

MODELS = ("mlp", "cnn", "transformer", "lstm")
_DOUBLING = tuple(2**power for power in range(11))
# The largest rung of each model needs tens of gigabytes.
_SIZES = {
    "mlp": _DOUBLING[:10],
    "cnn": _DOUBLING[:10],
    "transformer": _DOUBLING[:10],
    "lstm": _DOUBLING[:10],
    "dataloader": (1, 4, 16),
}
_PRIMITIVE_SIZES = {
    "matmul": (1, 4, 16, 32, 64, 128),
    "bandwidth": (1, 16, 256),
    "latency": (1,),
    "upload": (1, 16, 256),
    "download": (1, 16, 256),
}
BUILT_IN = (*_SIZES, *_PRIMITIVE_SIZES)
FULL_BUDGET = 1800.0


class Ladder(NamedTuple):
    # A built-in name, FILE.py:FUNC, or the path of a pickle that `select_device` made.
    workload: str
    mode: str
    precision: str
    # None stands for a workload that is built without a size.
    sizes: tuple[int | None, ...]

    @property
    def is_primitive(self) -> bool:
        return self.mode == PRIMITIVE


@dataclass
class TimeRung(Request[Message]):
    workload: str
    mode: str
    precision: str
    size: int | None
    is_first: bool
    # What the first process chose. That process gets None, and also checks the answer.
    cpu_dtype: str | None
    total_memory: int | None


class Plan(NamedTuple):
    workloads: tuple[str, ...]
    modes: tuple[str, ...]
    precisions: tuple[str, ...]
    # Chosen by the user, or else each workload's own.
    sizes: tuple[int, ...]
    # Seconds for each backend.
    budget: float | None
    stops_when_decisive: bool

    @classmethod
    def of(
        cls,
        workloads: Sequence[str] = (),
        modes: Sequence[str] = (),
        precisions: Sequence[str] = (),
        sizes: str | None = None,
        budget: float | None = None,
        full: bool = False,
    ) -> Plan:
        """From the user's options. Sizes that are asked for are all run, unless a budget is given too."""
        if budget is not None and not 0 < budget < float("inf"):
            raise TorchvetError(f"a budget must be a positive number of seconds, not {budget:g}")
        return cls(
            workloads=tuple(dict.fromkeys(map(_checked, workloads))) or (BUILT_IN if full else MODELS),
            modes=tuple(dict.fromkeys(modes)) or (MODES if full else MODES[:1]),
            precisions=tuple(dict.fromkeys(precisions)) or (PRECISIONS if full else PRECISIONS[:1]),
            sizes=() if sizes is None else _parse_sizes(sizes),
            budget=budget or (None if sizes else FULL_BUDGET if full else DEFAULT_BUDGET),
            stops_when_decisive=not (full or sizes),
        )

    @property
    def own_workloads(self) -> list[str]:
        return [name for name in self.workloads if name not in BUILT_IN]

    def ladders(self, sizing: dict[str, str]) -> list[Ladder]:
        """`sizing` says of each of the user's workloads whether its size is `none`, `optional` or `required`."""
        ladders = []
        for name in self.workloads:
            sizes: tuple[int | None, ...] = self.sizes or _SIZES.get(name) or _PRIMITIVE_SIZES.get(name) or _DOUBLING
            if sizing.get(name) == "none" or (sizing.get(name) == "optional" and not self.sizes):
                sizes = (None,)
            modes = (PRIMITIVE,) if name in _PRIMITIVE_SIZES else self.modes
            precisions = PRECISIONS[:1] if name in _PRIMITIVE_SIZES and name != "matmul" else self.precisions
            ladders += [Ladder(name, mode, precision, sizes) for mode in modes for precision in precisions]
        return ladders


def _parse_sizes(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isascii() and part.isdigit() and len(part) < 16 and int(part) > 0 for part in parts):
        raise TorchvetError(f"sizes {text!r} are not a list of positive whole numbers, such as 1,4,16")
    return tuple(sorted({int(part) for part in parts}))


def _checked(name: str) -> str:
    if name.lower() in BUILT_IN:
        return name.lower()
    if name.startswith(HUGGING_FACE):
        return name
    if ".py" not in name.lower():
        near = difflib.get_close_matches(name.lower(), BUILT_IN, n=1)
        hint = f" Did you mean {near[0]}?" if near else ""
        raise TorchvetError(
            f"unknown workload {name!r}.{hint} Give one of {', '.join(BUILT_IN)}, FILE.py:FUNC or hf:NAME."
        )
    return job_file(name)


def job_file(name: str) -> str:
    """A sound FILE.py:FUNC."""
    file, _, function = name.rpartition(":")
    if name.lower().endswith(".py"):
        raise TorchvetError(f"workload {name}: name its function too, as in {name}:build")
    if not file.lower().endswith(".py"):
        raise TorchvetError(f"workload {name}: give it as FILE.py:FUNC")
    if not (path := Path(file).expanduser()).is_file():
        raise TorchvetError(f"workload {name}: the file {file} does not exist")
    return f"{path}:{function}"
