"""Datasets for checks. They live in the package because spawned DataLoader workers must import them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from torchvet.worker.link import tick
from torchvet.workloads.models import CLASSES


class Numbered(Dataset[tuple[Tensor, int]]):
    """Each sample follows from its index, and no two are alike, so a batch can be checked without a copy."""

    def __init__(self, length: int, width: int = 32) -> None:
        self.length = length
        self.width = width

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return (torch.arange(self.width) + index * 3.0) % 251 / 64 + index / 1024, index % CLASSES

    def batches(self, size: int) -> list[list[Tensor]]:
        """What an unshuffled loader must yield."""
        starts = range(0, self.length, size)
        samples = [[self[index] for index in range(start, min(start + size, self.length))] for start in starts]
        return [default_collate(batch) for batch in samples]


class Fatal(Numbered):
    """Its last sample ends the process that loads it, as the system does to one that runs out of memory."""

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        if index == self.length - 1:
            os._exit(1)
        return super().__getitem__(index)


class Pair(NamedTuple):
    inputs: Tensor
    labels: Tensor


@dataclass
class Custom:
    """A batch that a loader can pin only by asking it."""

    inputs: Tensor
    pin: Callable[[Tensor], Tensor] | None = None

    def pin_memory(self) -> Custom:
        return Custom(self.pin(self.inputs) if self.pin else self.inputs.pin_memory())


def collate_nested(samples: list[tuple[Tensor, int]]) -> dict[str, Any]:
    inputs, labels = default_collate(samples)
    return {"pair": Pair(inputs, labels), "list": [inputs > 1, inputs.t()], "name": "text", "custom": Custom(inputs)}


def upload_all(batches: Iterable[Iterable[Tensor]], device: torch.device) -> list[list[Tensor]]:
    """Move each batch as a training loop does: without waiting, and dropping the host's copy at once."""
    moved = []
    for batch in batches:
        moved.append([tensor.to(device, non_blocking=True) for tensor in batch])
        tick()
    return moved
