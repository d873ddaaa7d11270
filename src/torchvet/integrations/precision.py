"""Which precisions a backend can train in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from torchvet.contract.backend import Backend
from torchvet.errors import TorchvetError


class Precision(NamedTuple):
    dtype: str
    is_mixed: bool = False

    @property
    def needs_scaler(self) -> bool:
        """Without one, small gradients would silently become zero."""
        return self.is_mixed and self.dtype == "float16"

    def lacked_by(self, backend: Backend) -> str:
        """What the backend would need and does not have, if anything."""
        if self.dtype in backend.absent_dtypes():
            return self.dtype
        if self.is_mixed and f"torch.{self.dtype}" not in map(str, backend.autocast_dtypes()):
            return f"autocast to {self.dtype}"
        return "gradient scaler" if self.needs_scaler and not backend.grad_scaler() else ""


def look_up(name: str, known: Mapping[str, Precision]) -> Precision:
    if name not in known:
        raise TorchvetError(f"the precision must be one of {', '.join(known)}, not {name!r}")
    return known[name]


def require(backend: Backend, name: str, known: Mapping[str, Precision]) -> None:
    """`known` has a framework's names for precisions."""
    if lacking := look_up(name, known).lacked_by(backend):
        others = ", ".join(other for other, precision in known.items() if not precision.lacked_by(backend))
        raise TorchvetError(f"{backend.name} has no {lacking}, which precision {name!r} needs. It has: {others}.")
