"""Which of a job's containers grow, and how much they hold."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

from torch import Tensor

from torchvet.doctor.inside.naming import named_objects
from torchvet.supervisor.link import Message

_MOST_WEIGHED = 32
# A shorter list costs a worker little, however it is copied.
_LONG_LIST = 1000


class Census:
    """The length of each container at one moment. That of a tensor is the size of its graph."""

    def __init__(self, objects: Iterable[tuple[str, Any]]) -> None:
        self._found = {name: (value, length) for name, value in objects if (length := _length(value)) is not None}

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

    def longest_list(self, under: str) -> Message | None:
        lengths = {name: length for name, (_, length) in self._found.items() if name.startswith(f"{under}.dataset")}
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
