"""What Accelerate takes from environment variables."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from torchvet.backend.contract import Backend
from torchvet.errors import TorchvetError
from torchvet.extras import framework
from torchvet.integrations.devices import Precision

if TYPE_CHECKING:
    import torch

PRECISIONS = {
    "no": Precision("float32"),
    "fp16": Precision("float16", is_mixed=True),
    "bf16": Precision("bfloat16", is_mixed=True),
}


@contextmanager
def variable(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        del os.environ[name]
        os.environ.update({} if before is None else {name: before})


def import_accelerate() -> Any:
    """Where torch_xla is installed, Accelerate would treat every device as XLA's."""
    with variable("USE_TORCH_XLA", os.environ.get("USE_TORCH_XLA", "0")):
        return framework("accelerate", "accelerate")


def launched_processes() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "LOCAL_RANK" in os.environ else 1


def own_device(backend: Backend, named: int | None) -> torch.device:
    """Under a launcher each process takes the device of its rank."""
    if launched_processes() == 1 or backend.device().type == "cpu":
        return backend.device()
    rank, count = int(os.environ["LOCAL_RANK"]), backend.device_count()
    if named is None and rank >= count:
        raise TorchvetError(f"local rank {rank} has no device: this machine has {count} of {backend.name}")
    return backend.device(rank if named is None else named)
