"""The built-in workloads. Doubling a size makes a step about eight times the work."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from torchvet.workloads.datasets import Numbered
from torchvet.workloads.models import CLASSES, Recurrent, Transformer, cross_entropy, mlp
from torchvet.workloads.workload import Workload, adam

_LOADED_BATCHES = 8


def _classifier(model: nn.Module, inputs: Tensor) -> Workload:
    return Workload(model, [(inputs, torch.randint(CLASSES, (len(inputs),)))], cross_entropy, adam)


def _mlp(size: int) -> Workload:
    return _classifier(mlp(64 * size), torch.randn(16 * size, 64 * size))


def _cnn(size: int) -> Workload:
    width = 8 * size
    model = nn.Sequential()
    for channels in (3, width, width):
        model.extend(
            nn.Sequential(nn.Conv2d(channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.SiLU())
        )
    model.extend(nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, CLASSES)))
    return _classifier(model, torch.randn(2 * size, 3, 16, 16))


def _transformer(size: int) -> Workload:
    return _classifier(Transformer(width=32 * size, heads=size), torch.randint(50, (2 * size, 32)))


def _lstm(size: int) -> Workload:
    return _classifier(Recurrent(features=32 * size, width=32 * size), torch.randn(8 * size, 8, 32 * size))


def _dataloader(size: int) -> Workload:
    samples = Numbered(_LOADED_BATCHES * 16 * size, 64 * size)
    # Never forked: a child of a process that holds a device may hang.
    loader = DataLoader(samples, 16 * size, num_workers=1, persistent_workers=True, multiprocessing_context="spawn")
    return Workload(mlp(64 * size), loader, cross_entropy, adam)


BUILDERS: dict[str, Callable[[int], Workload]] = {
    "mlp": _mlp,
    "cnn": _cnn,
    "transformer": _transformer,
    "lstm": _lstm,
    "dataloader": _dataloader,
}
