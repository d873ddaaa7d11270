"""A job's batches, epoch after epoch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from torchvet.errors import TorchvetError


class Stream:
    """A generator that has run dry repeats its last batch."""

    def __init__(self, data: Iterable[Any], field: str, end_epoch: Callable[[], object]) -> None:
        self._data, self._field, self._end_epoch = data, field, end_epoch
        self._epoch: Iterator[Any] = iter(())
        self._last: list[Any] = []

    def __next__(self) -> Any:
        batches = list(islice(self._epoch, 1))
        if not batches:
            self._end_epoch()
            self._epoch = iter(self._data)
            batches = list(islice(self._epoch, 1))
        if batches:
            self._last = batches
            return batches[0]
        if not self._last:
            raise TorchvetError(f"{self._field} yields no batches")
        return copy.deepcopy(self._last[0])

    @property
    def workers(self) -> set[int]:
        """Their process ids, if the data is a DataLoader."""
        return {worker.pid for worker in getattr(self._epoch, "_workers", ())}
