"""Datasets and batches for the checks of DataLoaders. Spawned workers import this module."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate

from torchvet.worker.link import tick
from torchvet.workloads.models import Numbered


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
