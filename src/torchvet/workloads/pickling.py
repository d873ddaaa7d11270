"""Handing a workload that lives in this process to a worker."""

from __future__ import annotations

import copy
from pathlib import Path
from typing import Any

import cloudpickle

from torchvet.calls.call import CPU
from torchvet.errors import TorchvetError, one_line
from torchvet.workloads.batches import to_device
from torchvet.workloads.estimate import copy_to
from torchvet.workloads.workload import Workload

SUFFIX = ".workload"


def pack(workload: Workload, batch: Any, path: Path) -> None:
    """Classes of the main script travel by value, and so do the user's ways to move batches."""
    twin = copy.copy(workload)
    twin.model, twin.train_data, twin.val_data = copy_to(workload.model, CPU), [copy_to(batch, CPU)], None
    movers = {kind: move for kind, move in to_device.registry.items() if kind is not object}
    try:
        with path.open("wb") as file:
            cloudpickle.dump((twin, movers), file)
    except Exception as error:
        raise TorchvetError(f"the model cannot be sent to another process: {one_line(error)}") from error


def unpack(path: Path) -> Workload:
    with path.open("rb") as file:
        workload: Workload
        workload, movers = cloudpickle.load(file)
    for kind, move in movers.items():
        to_device.register(kind, move)
    return workload
