"""What a bench is to measure. Imports nothing heavy, since option parsing needs it."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from torchvet.errors import TorchvetError
from torchvet.options import DEFAULT_BUDGET, FULL_BUDGET
from torchvet.results.vocabulary import CALLS, HUGGING_FACE, MODES, PRECISIONS, PRIMITIVE
from torchvet.worker.link import Message, Request

MODELS = ("mlp", "cnn", "transformer", "lstm")
# Real models that need no other package, each with the mode in which the default bench times it.
REAL_MODELS = {"nbeats": "training", "resnet18": "training", "minilm": "training", "distilgpt2": "inference"}
_BATCH_FACTORS = (1, 4, 16, 64, 256)
_DOUBLING = tuple(2**power for power in range(11))
# The largest rung of each model needs tens of gigabytes.
_SIZES = {
    "mlp": _DOUBLING[:10],
    "cnn": _DOUBLING[:10],
    "transformer": _DOUBLING[:10],
    "lstm": _DOUBLING[:10],
    "elementwise": _DOUBLING[:6],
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
_DEFAULT = (CALLS, *MODELS, "elementwise", *REAL_MODELS)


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

    @property
    def is_real(self) -> bool:
        return is_real(self.workload)


def real_models() -> list[str]:
    from torchvet.results.cases import recorded_cases

    architectures = (case.partition("-")[0] for case in recorded_cases())
    return [name for name in dict.fromkeys([*REAL_MODELS, *architectures]) if name not in BUILT_IN]


def is_real(workload: str) -> bool:
    """Whether it is a model that people use, with a batch that grows with the size."""
    return workload.startswith(HUGGING_FACE) or workload in real_models()


def is_named_model(job: str) -> bool:
    """Whether it is built in or on Hugging Face, and so needs no file."""
    return job in _SIZES or is_real(job)


class Series(NamedTuple):
    """One sample of the cost model, in one pass, at each of its sizes."""

    name: str
    backward: bool
    levels: int


@dataclass
class ListCalls(Request[Message]):
    """Answered by a list of each `Series`, as "series"."""


@dataclass
class TimeCall(Request[Message]):
    """Answered by the fields of a `TimedCall`, or by "error" and "is_refusal"."""

    name: str
    backward: bool
    level: int
    precision: str
    # Of "cpu" and "device".
    sides: list[str]


@dataclass
class CountWork(Request[Message]):
    """Answered by the fields of a `Work`."""

    workload: str
    mode: str
    size: int | None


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
    # Whether a small built-in model is still judged operator by operator.
    traces: bool = True


class Plan(NamedTuple):
    workloads: tuple[str, ...]
    modes: tuple[str, ...]
    precisions: tuple[str, ...]
    # Chosen by the user, or else each workload's own.
    sizes: tuple[int, ...]
    # Seconds for each backend.
    budget: float | None
    stops_when_decisive: bool
    # Whether the user named no workload. Then a real model is timed only if it fits the budget.
    is_default: bool = False
    has_default_mode: bool = False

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
            workloads=tuple(dict.fromkeys(map(_checked, workloads))) or _default_workloads(sizes, full),
            modes=tuple(dict.fromkeys(modes)) or (MODES if full else MODES[:1]),
            precisions=tuple(dict.fromkeys(precisions)) or (PRECISIONS if full else PRECISIONS[:1]),
            sizes=() if sizes is None else _parse_sizes(sizes),
            budget=budget or (None if sizes else FULL_BUDGET if full else DEFAULT_BUDGET),
            stops_when_decisive=not (full or sizes),
            is_default=not workloads,
            has_default_mode=not (workloads or modes or full),
        )

    @property
    def own_workloads(self) -> list[str]:
        """Those that may be broken, or lack a package."""
        return [name for name in self.workloads if name not in (*BUILT_IN, *_DEFAULT)]

    def ladders(self, sizing: dict[str, str]) -> list[Ladder]:
        """`sizing` says of each of the user's workloads whether its size is `none`, `optional` or `required`."""
        ladders = []
        for name in self.workloads:
            usual = _SIZES.get(name) or _PRIMITIVE_SIZES.get(name) or (_BATCH_FACTORS if is_real(name) else _DOUBLING)
            sizes: tuple[int | None, ...] = self.sizes or usual
            if name == CALLS or sizing.get(name) == "none" or (sizing.get(name) == "optional" and not self.sizes):
                sizes = (None,)
            modes = (REAL_MODELS[name],) if self.has_default_mode and name in REAL_MODELS else self.modes
            modes = (PRIMITIVE,) if name in (CALLS, *_PRIMITIVE_SIZES) else modes
            precisions = PRECISIONS[:1] if name in _PRIMITIVE_SIZES and name != "matmul" else self.precisions
            precisions = tuple(dict.fromkeys(("float32", *precisions))) if name == CALLS else precisions
            ladders += [Ladder(name, mode, precision, sizes) for mode in modes for precision in precisions]
        return ladders


def _default_workloads(sizes: str | None, full: bool) -> tuple[str, ...]:
    """The sizes that a user gives are those of the small models, and may be far too large for the others."""
    if sizes:
        return tuple(name for name in (BUILT_IN if full else MODELS) if name != "elementwise")
    return tuple(dict.fromkeys((*_DEFAULT, *(BUILT_IN if full else ()))))


def _parse_sizes(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isascii() and part.isdigit() and len(part) < 16 and int(part) > 0 for part in parts):
        raise TorchvetError(f"sizes {text!r} are not a list of positive whole numbers, such as 1,4,16")
    return tuple(sorted({int(part) for part in parts}))


def _checked(name: str) -> str:
    known = (*BUILT_IN, CALLS, *real_models())
    if name.lower() in known:
        return name.lower()
    if name.startswith(HUGGING_FACE):
        return name
    if ".py" not in name.lower():
        near = difflib.get_close_matches(name.lower(), known, n=1)
        hint = f" Did you mean {near[0]}?" if near else ""
        raise TorchvetError(
            f"unknown workload {name!r}.{hint} Give one of {', '.join(known)}, FILE.py:FUNC or hf:NAME."
        )
    return _job_file(name)


def checked_job(name: str) -> str:
    """A model that is built in or on Hugging Face, or a sound FILE.py:FUNC."""
    if (job := _checked(name)) in (CALLS, *_PRIMITIVE_SIZES):
        raise TorchvetError(f"{job} is no model: only `torchvet bench` takes it")
    return job


def _job_file(name: str) -> str:
    file, _, function = name.rpartition(":")
    if name.lower().endswith(".py"):
        raise TorchvetError(f"workload {name}: name its function too, as in {name}:build")
    if not file.lower().endswith(".py"):
        raise TorchvetError(f"workload {name}: give it as FILE.py:FUNC")
    if not (path := Path(file).expanduser()).is_file():
        raise TorchvetError(f"workload {name}: the file {file} does not exist")
    return f"{path}:{function}"
