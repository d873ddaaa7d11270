"""Running one phase of a job step by step, watching its memory and pace, and finding the containers that grow."""

from __future__ import annotations

import functools
import gc
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

from torchvet.memory.gauges import Gauges
from torchvet.memory.leak_rule import EXPLAINING_SHARE, follow
from torchvet.worker.link import Message

_MOST_WEIGHED = 32
# A shorter list costs a worker little, however it is copied.
_LONG_LIST = 1000
_CACHED_FUNCTION = type(functools.cache(len))
_MOST_DEPTH = 12
_MOST_OBJECTS = 100_000
# Of a container. More than this are data, and have no names worth giving.
_MOST_ITEMS = 64
_LEAVES = (Tensor, str, bytes, int, float, ModuleType, type(None))
WINDOWS = 3
_MOST_STALLS = 5
# A step's start and end by `time.monotonic`, which all processes share.
Span = tuple[float, float]


class Census:
    """The length of each container at one moment. That of a tensor is the size of its graph."""

    def __init__(self, objects: Iterable[tuple[str, Any]]) -> None:
        self._found = {name: (value, length) for name, value in objects if (length := _length(value)) is not None}

    def without_objects(self) -> Census:
        """A census that is kept must not keep what it has counted alive."""
        self._found = {name: (None, length) for name, (_, length) in self._found.items()}
        return self

    def grown_since(self, before: Census, steps: int) -> list[Message]:
        """Those that gain something at about every step."""
        grown = []
        for name, (value, length) in self._found.items():
            if name in before._found and (gain := length - before._found[name][1]) >= 0.9 * steps:
                items = _newest(value, min(gain, _MOST_WEIGHED))
                contents = [part for _, part in named_objects({"": items}, "")]
                tensors = [one for one in contents if isinstance(one, Tensor)]
                grown.append(
                    {
                        "name": name,
                        "bytes": sum(map(_bytes, contents)) / len(items) * gain / steps,
                        "graphs": any(one.grad_fn is not None for one in tensors),
                        "on_device": any(not one.is_cpu for one in tensors),
                    }
                )
        return sorted(grown, key=lambda holder: (not holder["graphs"], -holder["bytes"]))

    def longest_list(self, under: tuple[str, ...]) -> Message | None:
        lengths = {name: length for name, (_, length) in self._found.items() if name.startswith(under)}
        name = max(lengths, key=lengths.__getitem__, default="")
        return {"name": name, "length": lengths[name]} if name and lengths[name] >= _LONG_LIST else None


def _length(value: Any) -> int | None:
    if isinstance(value, list | dict | set | deque):
        return len(value)
    if not isinstance(value, Tensor) or value.grad_fn is None:
        return None
    nodes, pending = {value.grad_fn}, [value.grad_fn]
    while pending:
        new = {node for node, _ in pending.pop().next_functions if node is not None} - nodes
        nodes |= new
        pending += new
    return len(nodes)


def _newest(holder: Any, count: int) -> list[Any]:
    if isinstance(holder, Tensor):
        return [holder]
    items = holder.values() if isinstance(holder, dict) else holder
    return list(islice(items if isinstance(holder, set) else reversed(items), count))


def _bytes(value: Any) -> int:
    if isinstance(value, Tensor):
        with suppress(RuntimeError):  # a view keeps its whole storage, where the backend shows one
            return value.untyped_storage().nbytes()
        return value.numel() * value.element_size()
    size = getattr(value, "nbytes", None)
    return size if isinstance(size, int) else sys.getsizeof(value)


def named_objects(roots: Mapping[str, Any], own_module: str) -> Iterator[tuple[str, Any]]:
    """Each once, under its shortest name. Classes are entered only if they are of `own_module`."""
    pending = deque((name, value, 0) for name, value in roots.items())
    seen: dict[int, Any] = {}
    while pending and len(seen) < _MOST_OBJECTS:
        name, value, depth = pending.popleft()
        if id(value) not in seen:
            seen[id(value)] = value
            yield name, value
            if depth < _MOST_DEPTH and not isinstance(value, _LEAVES):
                with suppress(Exception):  # a proxy may refuse to be looked into
                    pending += [(inner, part, depth + 1) for inner, part in _parts(name, value, own_module)]


def name_of(tensor: Tensor, objects: Iterable[tuple[str, Any]]) -> str:
    """Of a tensor on the CPU, by its storage, since it may be a view, such as a weight transposed."""
    address = tensor.untyped_storage().data_ptr()
    for name, value in objects:
        if isinstance(value, Tensor) and value.is_cpu and value.untyped_storage().data_ptr() == address:
            return name
    return f"a new tensor of shape {list(tensor.shape)}"


def _parts(name: str, value: Any, own_module: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from ((f"{name}[{key!r}]", item) for key, item in islice(value.items(), _MOST_ITEMS))
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{place}]", item) for place, item in enumerate(value[:_MOST_ITEMS]))
    elif isinstance(value, FunctionType):
        for variable, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                yield variable, cell.cell_contents
        yield f"the defaults of {value.__name__}", value.__defaults__
    elif isinstance(value, _CACHED_FUNCTION):  # it shows its results only to the collector
        yield from ((name, one) for one in gc.get_referents(value) if type(one) is dict and one is not vars(value))
    elif isinstance(value, MethodType):
        yield name, value.__self__
    elif isinstance(value, functools.partial):
        yield from ((name, value.func), (f"{name}.args", value.args), (f"{name}.keywords", value.keywords))
    if isinstance(value, type) and value.__module__ != own_module:
        return
    attributes = dict(getattr(value, "__dict__", {}))
    if isinstance(value, nn.Module):
        for registry in ("_parameters", "_buffers", "_modules"):
            attributes |= attributes.pop(registry, {})
    yield from ((f"{name}.{key}", item) for key, item in attributes.items() if not key.startswith("__"))
    if type(value).__module__ == own_module:
        yield type(value).__name__, type(value)


def watch_growth(step: Callable[[], object], gauges: Gauges, census: Callable[[], Census], steps: int) -> Message:
    """What still grows after `steps`, for no cause in sight, gets twice as many again: it may be a cache filling."""
    spans: list[Span] = []

    def timed_step(_: int = 0) -> None:
        began = time.monotonic()
        step()
        spans.append((began, time.monotonic()))

    gc.freeze()  # makes collecting cheap
    for length in (steps, 2 * steps):
        timed_step()
        before, first, window = census(), len(spans), length // WINDOWS
        for _, gauge in gauges:
            gauge.readings.clear()
        # It goes on when all is level, since a stall or a holder may show later.
        follow(timed_step, [gauge for _, gauge in gauges], window, length, gc.collect, ends_when_level=False)
        holders = census().grown_since(before, len(spans) - first)
        if len(spans) - first < length or is_explained(gauges, window, holders):
            break
    return growth_of(gauges, window, first, holders, spans)


def is_explained(gauges: Gauges, window: int, holders: list[Message]) -> bool:
    """Whether the holders account for all that leaks."""
    rates = [gauge.lasting_rate for role, gauge in gauges if role in ("main", "device") and gauge.leaks(window)]
    return all(sum(holder["bytes"] for holder in holders) >= EXPLAINING_SHARE * rate for rate in rates)


def growth_of(gauges: Gauges, window: int, first: int, holders: list[Message], spans: list[Span]) -> Message:
    """`first` steps came before those that the readings count."""
    slowest = sorted(enumerate(spans, start=1), key=lambda step: step[1][0] - step[1][1])[:_MOST_STALLS]
    return {
        "gauges": [
            {
                "role": role,
                "name": one.name,
                "rate": one.lasting_rate,
                "leaks": one.leaks(window),
                "points": [(first + done, value) for done, value in one.readings],
            }
            for role, one in gauges
        ],
        "holders": holders,
        "usual_seconds": statistics.median(end - began for began, end in spans),
        "slowest": slowest,
    }
