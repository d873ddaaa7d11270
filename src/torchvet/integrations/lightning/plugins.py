"""Lightning's precision and checkpoint plugins for an adapter."""

from __future__ import annotations

from typing import Any

import torch

from torchvet.backend.contract import Backend
from torchvet.errors import TorchvetError
from torchvet.integrations.devices import make_current, release_cache, require
from torchvet.integrations.lightning.plan import PRECISIONS, Plan
from torchvet.workloads.transfer import on_host

# Lightning looks for these classes, and would warn that such a device is present and unused.
_BUILT_IN = {"cpu": "CPUAccelerator", "cuda": "CUDAAccelerator", "mps": "MPSAccelerator"}


def precision_plugin(package: Any, plan: Plan, offered: Any) -> Any:
    """The plugin to use, given the one that Lightning offers.

    Lightning's own for mixed precision names "cuda", and on any other device silently does nothing.
    """
    plugins, backend = package.plugins.precision, plan.backend
    device_type = plan.groups[0][0].type
    is_default = offered is None or type(offered) is plugins.Precision
    name = plan.precision if is_default else offered.precision
    if plan.precision not in (name, "32-true"):
        raise TorchvetError(f"two precisions were given, {plan.precision!r} and {name!r}")
    if name in PRECISIONS:
        require(backend, name, PRECISIONS)
    if not is_default and not (isinstance(offered, plugins.MixedPrecision) and offered.device != device_type):
        return offered
    if PRECISIONS[name].is_mixed:
        make_scaler = backend.grad_scaler() if PRECISIONS[name].needs_scaler else None
        return plugins.MixedPrecision(name, device_type, make_scaler and make_scaler())
    if name == "64-true":
        return plugins.DoublePrecision()
    return plugins.Precision() if name == "32-true" else plugins.HalfPrecision(name)


def checkpoint_plugin(package: Any, backend: Backend) -> Any:
    base: Any = package.plugins.TorchCheckpointIO

    class TorchvetCheckpointIO(base):
        def save_checkpoint(self, checkpoint: dict[str, Any], *args: Any, **kwargs: Any) -> None:
            super().save_checkpoint(on_host(checkpoint), *args, **kwargs)

        def load_checkpoint(self, *args: Any, **kwargs: Any) -> Any:
            release_cache(backend)
            return super().load_checkpoint(*args, **kwargs)

    return TorchvetCheckpointIO()


def accelerator_class(package: Any, plan: Plan) -> type:
    """A class for each plan, since Lightning calls most members on the class."""
    backend = plan.backend
    device_type = plan.groups[0][0].type
    base: Any = getattr(package.accelerators, _BUILT_IN.get(device_type, "Accelerator"))

    class TorchvetAccelerator(base):
        def setup_device(self, device: torch.device) -> None:
            make_current(backend, device)

        def teardown(self) -> None:
            release_cache(backend)

        def get_device_stats(self, device: torch.device | str) -> dict[str, Any]:
            own = super().get_device_stats(device) if device_type == "cpu" else {}
            return {**own, **_memory_figures(backend, torch.device(device))}

        @staticmethod
        def parse_devices(devices: object) -> list[int]:
            if devices != plan.indices:
                raise TorchvetError(f"give devices={devices!r} to trainer_kwargs or fabric_kwargs, not to Lightning")
            return plan.indices

        @staticmethod
        def get_parallel_devices(devices: object) -> list[torch.device]:
            return [group[0] for group in plan.groups]

        @staticmethod
        def auto_device_count() -> int:
            return len(plan.groups)

        @staticmethod
        def is_available() -> bool:
            return True  # the plan has seen it compute

        @staticmethod
        def name() -> str:
            return backend.name

    return TorchvetAccelerator


def _memory_figures(backend: Backend, device: torch.device) -> dict[str, int]:
    readers = {"driver_bytes": backend.driver_memory()}
    if stats := backend.memory_stats():
        readers |= {"allocated_bytes": stats.allocated, "peak_bytes": stats.peak, "reserved_bytes": stats.reserved}
    figures = {name: read(device) for name, read in readers.items() if read}
    if stats and stats.free_and_total:
        figures["free_bytes"], figures["total_bytes"] = stats.free_and_total(device)
    return figures
