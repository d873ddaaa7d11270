"""Batches of any make: moving them, and finding their tensors."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Iterator, Mapping, MutableMapping
from functools import singledispatch
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from torchvet.backend.redirect import Redirect


@singledispatch
def to_device(batch: Any, device: torch.device) -> Any:
    """A batch like this one with its tensors on `device`. The batch itself stays as it is.

    It knows containers, dataclasses, and objects with `.to(device)` or `.cuda()`. Teach it any other class:

        @torchvet.to_device.register(Graph)
        def _(batch, device):
            return Graph(batch.nodes.to(device), batch.edges.to(device))
    """
    if isinstance(batch, Tensor):
        return batch.to(device)
    if isinstance(batch, type):
        return batch
    if callable(getattr(batch, "to", None)):
        twin = copy.copy(batch)  # many such methods work in place
        moved = twin.to(device)
        return twin if moved is None else moved
    if dataclasses.is_dataclass(batch) or isinstance(batch, SimpleNamespace):
        twin = copy.copy(batch)
        for name, value in _attributes(batch).items():
            object.__setattr__(twin, name, to_device(value, device))  # it may be frozen
        return twin
    if isinstance(batch, Mapping):
        mapping = copy.copy(batch) if isinstance(batch, dict) else {}
        for key, value in batch.items():  # a Counter's `update` would add
            mapping[key] = to_device(value, device)
        return _like(batch, mapping)
    if isinstance(batch, list | tuple | deque):
        items = [to_device(item, device) for item in batch]
        return type(batch)(*items) if hasattr(batch, "_fields") else type(batch)(items)
    if callable(getattr(batch, "cuda", None)):
        twin = copy.deepcopy(batch, {id(tensor): tensor for tensor in tensors_in(batch)})  # it may work in place
        with Redirect(lambda _: device):
            moved = twin.cuda()
        return twin if moved is None else moved
    return batch


def _like(batch: Mapping[Any, Any], items: dict[Any, Any]) -> Mapping[Any, Any]:
    if isinstance(batch, dict):
        return items
    if not isinstance(batch, MutableMapping):
        return type(batch)(items)  # type: ignore[call-arg]
    # A shallow copy of a home-made mapping would share its store; the tensors are replaced anyway.
    twin = copy.deepcopy(batch, {id(tensor): tensor for tensor in tensors_in(batch)})
    twin.update(items)
    return twin


def tensors_in(value: Any, _seen: set[int] | None = None) -> Iterator[Tensor]:
    """Every tensor that containers and attributes lead to."""
    seen = set() if _seen is None else _seen
    if isinstance(value, Tensor):
        yield value
    elif id(value) not in seen and not isinstance(value, str | bytes | int | float | type | ModuleType):
        seen.add(id(value))
        if isinstance(value, list | tuple | deque | set):
            parts = list(value)
        else:
            parts = list((value if isinstance(value, Mapping) else _attributes(value)).values())
        for part in parts:
            yield from tensors_in(part, seen)


def stranded(moved: Any, device: torch.device) -> str:
    """Advice if a batch that was moved still has tensors elsewhere, and otherwise nothing."""
    if all(tensor.device.type == device.type for tensor in tensors_in(moved)):
        return ""
    return (
        f"Tensors of the batch (a {type(moved).__name__}) stayed on the CPU. "
        "Say how to move their class with @torchvet.to_device.register(TheClass)."
    )


def _attributes(value: Any) -> dict[str, Any]:
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    held = {name: getattr(value, name) for name in slots if not name.startswith("__") and hasattr(value, name)}
    return {**held, **getattr(value, "__dict__", {})}
