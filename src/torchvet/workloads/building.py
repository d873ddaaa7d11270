"""A workload from its name, of whichever kind."""

from __future__ import annotations

from pathlib import Path

from torchvet.errors import TorchvetError
from torchvet.supervisor.link import tick
from torchvet.workloads import parcels
from torchvet.workloads.files import Sizing, WorkloadFile
from torchvet.workloads.ladders import BUILDERS
from torchvet.workloads.workload import Workload


def sizing_of(name: str) -> Sizing:
    if name in BUILDERS:
        return "required"
    if ":" not in name:
        raise TorchvetError(f"workload {name} is no model")
    return WorkloadFile(name).sizing


def build(name: str, size: int | None) -> Workload:
    if name in BUILDERS:
        workload = BUILDERS[name](size or 1)
    elif name.endswith(parcels.SUFFIX):
        workload = parcels.unpack(Path(name))
    else:
        workload = WorkloadFile(name).build(size)
    tick()
    return workload
