"""Moving a model of transformers to a device that the library may not know."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torchvet.workloads.transfer import Mover


@contextmanager
def moving(model: Any, device: torch.device, mover: Mover) -> Iterator[None]:
    """Kernels from the Hub are for the device that the model was loaded on, so torch's own take their place."""
    for part in model.modules():
        if getattr(part, "use_kernels", False) and part.device.type != device.type:
            part.use_kernels = False
    with mover.moving(model):
        yield
