"""Finding the objects that a job holds, under the names that its source gives them."""

from __future__ import annotations

import functools
import gc
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import Tensor, nn

_CACHED_FUNCTION = type(functools.cache(len))
_MOST_DEPTH = 12
_MOST_OBJECTS = 100_000
# Of a container. More than this are data, and have no names worth giving.
_MOST_ITEMS = 64
_LEAVES = (Tensor, str, bytes, int, float, ModuleType, type(None))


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
