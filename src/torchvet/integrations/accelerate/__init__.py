"""Any adapter in Hugging Face Accelerate: `make_accelerator("dml")` in the place of `Accelerator()`."""

from __future__ import annotations

import os
from typing import Any

from torchvet.integrations.accelerate.environment import PRECISIONS, import_accelerate, own_device
from torchvet.integrations.devices import Named, loaded, look_up, named_index, require

__all__ = ["make_accelerator"]


def make_accelerator(backend: Named = "auto", mixed_precision: str | None = None, **options: Any) -> Any:
    """Load the backend, and return an `accelerate.Accelerator` on its device. `options` are those of that class.

    Raises `TorchvetError` for what the backend lacks, and for what Accelerate would silently get wrong on it.
    """
    precision = str(mixed_precision or os.environ.get("ACCELERATE_MIXED_PRECISION", "no")).lower()
    adapter = loaded(backend, mixed_precision=look_up(precision, PRECISIONS).is_mixed)
    require(adapter, precision, PRECISIONS)
    import_accelerate()
    from torchvet.integrations.accelerate.accelerator import TorchvetAccelerator

    return TorchvetAccelerator(adapter, own_device(adapter, named_index(backend)), precision, options)
