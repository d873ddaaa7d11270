"""Any adapter in DeepSpeed: call `use_backend("xpu")` before `deepspeed.initialize`."""

from __future__ import annotations

from torchvet.errors import TorchvetError
from torchvet.extras import framework
from torchvet.integrations.devices import Named, loaded

__all__ = ["use_backend"]


def use_backend(backend: Named) -> None:
    """Make an accelerator for DeepSpeed's own device layer from the adapter, and have this process use it."""
    adapter = loaded(backend)
    if not adapter.process_group():
        raise TorchvetError(f"{adapter.name} has no process group, and DeepSpeed needs one even for one process")
    accelerators = framework("deepspeed.accelerator", "deepspeed")
    from torchvet.integrations.deepspeed.accelerator import AdapterAccelerator

    accelerators.set_accelerator(AdapterAccelerator(adapter))
