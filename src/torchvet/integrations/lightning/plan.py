"""What the user asked for, checked against the backend."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

from torchvet.backend.contract import Backend
from torchvet.errors import TorchvetError
from torchvet.extras import framework
from torchvet.integrations.devices import Named, Precision, groups_of, loaded, look_up, named_index, require

if TYPE_CHECKING:
    from torchvet.integrations.devices import Group

PRECISIONS = {
    "32-true": Precision("float32"),
    "16-mixed": Precision("float16", is_mixed=True),
    "bf16-mixed": Precision("bfloat16", is_mixed=True),
    "16-true": Precision("float16"),
    "bf16-true": Precision("bfloat16"),
    "64-true": Precision("float64"),
}
_SHORT_NAMES = {"None": "32-true", "32": "32-true", "16": "16-mixed", "bf16": "bf16-mixed", "64": "64-true"}
Kind = Literal["trainer", "fabric"]
_NAMES = {"trainer": ("lightning.pytorch", "pytorch_lightning"), "fabric": ("lightning.fabric", "lightning_fabric")}


@dataclass(frozen=True)
class Plan:
    backend: Backend
    precision: str
    # One for each process of this machine.
    groups: list[Group]
    # The options of DDP, or None for a single process.
    ddp: Mapping[str, Any] | None

    @classmethod
    def of(cls, named: Named, precision: object, devices: object, ddp: Mapping[str, Any] | None) -> Plan:
        name = _SHORT_NAMES.get(str(precision), str(precision))
        backend = loaded(named, mixed_precision=look_up(name, PRECISIONS).is_mixed)
        require(backend, name, PRECISIONS)
        groups = groups_of(backend, devices, named_index(named))
        if len(groups) == 1 and ddp is None:
            return cls(backend, name, groups, None)
        if not (process_group := backend.process_group()):
            raise TorchvetError(f"{backend.name} has no process group, so it cannot train in several processes")
        if (ddp or {}).get("start_method", "popen") != "popen":
            raise TorchvetError("each process must load the backend itself, so DDP's start_method can only be popen")
        return cls(backend, name, groups, {"process_group_backend": process_group, **(ddp or {})})

    @property
    def indices(self) -> list[int]:
        return [group[0].index or 0 for group in self.groups]


def packages(kind: Kind) -> list[Any]:
    """Those that the program has imported; failing that, all that are installed."""
    names = _NAMES[kind]
    imported = [name for name in names if name in sys.modules]
    installed = [name for name in names if find_spec(name.partition(".")[0])]
    return [framework(name, "lightning") for name in imported or installed or names[:1]]
