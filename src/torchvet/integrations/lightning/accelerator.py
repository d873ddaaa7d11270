"""Lightning's accelerator for an adapter."""

from __future__ import annotations

from typing import Any

import torch

from torchvet.contract.backend import Backend
from torchvet.errors import TorchvetError
from torchvet.integrations.devices import make_current, release_cache
from torchvet.integrations.lightning.plan import Plan

# Lightning looks for these classes, and would warn that such a device is present and unused.
_BUILT_IN = {"cpu": "CPUAccelerator", "cuda": "CUDAAccelerator", "mps": "MPSAccelerator"}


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
