"""Datasets for checks. They live in the package because spawned DataLoader workers must import them."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.utils.data import Dataset

from torchvet.probes.models import CLASSES


class Numbered(Dataset[tuple[Tensor, int]]):
    """Each sample follows from its index, so a batch can be checked without keeping a copy."""

    def __init__(self, length: int, width: int = 32) -> None:
        self.length = length
        self.width = width

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return (torch.arange(self.width) + index * 3.0) % 251 / 64, index % CLASSES

    def batches(self, size: int) -> list[list[Tensor]]:
        """What an unshuffled loader must yield."""
        starts = range(0, self.length, size)
        samples = [[self[index] for index in range(start, min(start + size, self.length))] for start in starts]
        return [torch.utils.data.default_collate(batch) for batch in samples]
