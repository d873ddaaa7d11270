"""A conformance suite and benchmark harness for PyTorch device backends.

The names in `__all__`, `torchvet.capabilities` and `torchvet.checks` are public, and those that
`torchvet.integrations` lists. All else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchvet.analysis.frames import load_results
    from torchvet.backend.contract import Backend
    from torchvet.backend.loader import get_backend
    from torchvet.errors import BackendUnavailable, TorchvetError
    from torchvet.integrations.devices import device_groups
    from torchvet.routes.api import workarounds
    from torchvet.selection.api import select_device
    from torchvet.workloads.batches import to_device
    from torchvet.workloads.workload import Workload

__version__ = "0.1.0"
__all__ = [
    "Backend",
    "BackendUnavailable",
    "TorchvetError",
    "Workload",
    "device_groups",
    "get_backend",
    "load_results",
    "select_device",
    "to_device",
    "workarounds",
]

# Every pytest run in the environment imports this package, so nothing loads until it is asked for.
_HOMES = {
    "Backend": "torchvet.backend.contract",
    "BackendUnavailable": "torchvet.errors",
    "TorchvetError": "torchvet.errors",
    "Workload": "torchvet.workloads.workload",
    "device_groups": "torchvet.integrations.devices",
    "get_backend": "torchvet.backend.loader",
    "load_results": "torchvet.analysis.frames",
    "select_device": "torchvet.selection.api",
    "to_device": "torchvet.workloads.batches",
    "workarounds": "torchvet.routes.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchvet' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
