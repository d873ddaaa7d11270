"""A prepared loader whose batches go through `torchvet.to_device`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from torchvet.contract.backend import Backend
from torchvet.workloads.batches import to_device


class MovingLoader(DataLoader[Any]):
    """Accelerate silently leaves an object without `.to()` on the CPU. In all else this is Accelerate's loader."""

    def __init__(self, prepared: Any, backend: Backend, device: torch.device) -> None:
        vars(self).update(prepared=prepared, _backend=backend, _destination=device)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.prepared)  # Accelerate tells its loaders apart by `isinstance`

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("prepared"), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self.prepared, name, value)

    def __len__(self) -> int:
        return len(self.prepared)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        for batch in self.prepared:
            yield to_device(batch, self._destination)
            self._backend.end_step()  # the batch may have had no optimizer step
