"""Any adapter in Hugging Face transformers: `Trainer(..., backend="dml")`, `generate` and `pipeline`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from torchvet.errors import TorchvetError
from torchvet.extras import framework
from torchvet.integrations.devices import Named, loaded

if TYPE_CHECKING:
    from torchvet.backend.contract import Backend
    from torchvet.integrations.transformers.trainer import Trainer

__all__ = ["Trainer", "generate", "pipeline"]


def __getattr__(name: str) -> Any:
    if name != "Trainer":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _import_transformers()
    framework("accelerate", "transformers")
    from torchvet.integrations.transformers.trainer import Trainer

    return Trainer


def generate(model: Any, *inputs: Any, backend: Named = "auto", **options: Any) -> Any:
    """Move the model and its inputs to the backend, and return what `model.generate` does. The model stays there."""
    from torchvet.workloads.batches import to_device

    adapter = loaded(backend)
    _move(model, adapter)
    inputs, options = to_device((inputs, options), adapter.device())
    with model.register_forward_hook(lambda *_: adapter.end_step()):
        return model.generate(*inputs, **options)


def pipeline(*arguments: Any, backend: Named = "auto", **options: Any) -> Any:
    """`transformers.pipeline`, with its model on the backend."""
    if given := sorted({"device", "device_map"} & options.keys()):
        raise TorchvetError(f"the backend chooses the device, so leave out {given[0]}")
    adapter = loaded(backend)
    made = _import_transformers().pipeline(*arguments, **options, device="cpu")
    _move(made.model, adapter)
    made.device = adapter.device()
    made.model.register_forward_hook(lambda *_: adapter.end_step())
    return made


def _move(model: Any, backend: Backend) -> None:
    from torchvet.integrations.transformers.moving import moving
    from torchvet.workloads.transfer import Mover

    with moving(model, backend.device(), Mover()):
        model.to(backend.device())


def _import_transformers() -> Any:
    """It reads the variable when it needs it. Where torch_xla is installed, it would treat every device as XLA's."""
    os.environ.setdefault("USE_TORCH_XLA", "0")
    return framework("transformers", "transformers")
