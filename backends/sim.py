"""torchvet's simulated device. TORCHVET_SIM_PROFILE shapes it, and TORCHVET_SIM_FAULT breaks it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import torchvet
from torchvet import sim
from torchvet.capabilities import FallbackWatch, Float32Precision, watch_warnings
from torchvet.sim import profiles

if TYPE_CHECKING:
    import torch


class Sim(torchvet.Backend):
    name = "sim"
    install = "needs torch 2.13 or later"
    simulated = True
    # Another plug-in that loads by itself would take torch's one slot for such devices.
    environment = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}  # noqa: RUF012

    def load(self) -> None:
        sim.load()

    def device_kind(self, index: int) -> Literal["discrete", "software"]:
        return "discrete" if profiles.active().hides_memory else "software"

    def float32_precision(self) -> Float32Precision:
        if profiles.active().gpu_arithmetic:
            return Float32Precision(matmul="tf32" if profiles.active().tf32_matmul else "full", convolution="tf32")
        return Float32Precision()

    def absent_dtypes(self) -> set[str]:
        return set(profiles.active().refused_dtypes | profiles.active().fatal_dtypes)

    def driver_memory(self) -> Callable[[torch.device], int] | None:
        return getattr(self.module, "driver_allocated_memory", None)

    def autocast_dtypes(self) -> tuple[torch.dtype, ...]:
        """Declared and not tried, so that a planted fault which switches autocast off fails its checks."""
        return tuple(self.module.get_amp_supported_dtype()) if profiles.active().full_runtime else ()

    def fallback_watch(self) -> FallbackWatch:
        return watch_warnings("on the sim backend and will fall back")

    def process_group(self) -> str | None:
        return sim.process_group()

    def compile_backend(self) -> str:
        return "aot_eager"
