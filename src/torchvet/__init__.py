"""A conformance suite and benchmark harness for PyTorch device backends.

The names in `__all__`, `torchvet.capabilities` and `torchvet.checks` are public. All else is internal.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torchvet.contract.backend import Backend
    from torchvet.contract.loading import get_backend
    from torchvet.errors import BackendUnavailable, TorchvetError

__version__ = "0.1.0"
__all__ = ["Backend", "BackendUnavailable", "TorchvetError", "get_backend"]

# Every pytest run in the environment imports this package, so nothing loads until it is asked for.
_HOMES = {
    "Backend": "torchvet.contract.backend",
    "BackendUnavailable": "torchvet.errors",
    "TorchvetError": "torchvet.errors",
    "get_backend": "torchvet.contract.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'torchvet' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
