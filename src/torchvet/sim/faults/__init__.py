"""Faults that can be planted in the simulated device: one module for each area, found automatically.

`kit` has the means to write one. Listing the faults imports torch, but does not register the device.
"""

import difflib
import pkgutil
from importlib import import_module

from torchvet.errors import TorchvetError
from torchvet.sim import FAULT_VARIABLE
from torchvet.sim.faults.registry import FAULTS, Fault, fault

__all__ = ["Fault", "catalogue", "fault", "find"]


def catalogue() -> list[Fault]:
    """Every fault, by area and then by name."""
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            import_module(f"{__name__}.{module.name}")
    return sorted(FAULTS.values(), key=lambda one: (one.area, one.name))


def find(name: str) -> Fault:
    faults = {one.name: one for one in catalogue()}
    if name not in faults:
        near = difflib.get_close_matches(name, faults, cutoff=0.5)
        hint = f" Did you mean {' or '.join(near)}?" if near else ""
        raise TorchvetError(f"{FAULT_VARIABLE}: unknown fault {name!r}.{hint} `python -m {__name__}` lists them.")
    return faults[name]
