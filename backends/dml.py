"""DirectML: any DirectX 12 GPU, on Windows or WSL. It has no synchronize, streams, counters or autocast."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

import torchvet
from torchvet.backend import system
from torchvet.capabilities import FallbackWatch, watch_warnings

if TYPE_CHECKING:
    import torch


class DirectML(torchvet.Backend):
    name = "dml"
    device_type = "privateuseone"  # never renamed, so torch.device("dml") is invalid
    install = "needs Windows or WSL and Python 3.10 to 3.12; then: pip install torch-directml pywin32"
    packages = ("torch-directml",)

    def load(self) -> None:
        import torch_directml  # noqa: F401

    def default_index(self) -> int:
        return int(self.module.default_device())

    def device(self, index: int | None = None) -> torch.device:
        device: torch.device = self.module.device(self.index if index is None else index)
        return device

    def device_name(self, index: int) -> str:
        return str(self.module.device_name(index))

    def device_kind(self, index: int) -> Literal["software"] | None:
        return "software" if re.search("llvmpipe|Basic Render Driver", self.device_name(index)) else None

    def absent_dtypes(self) -> set[str]:
        fatal = {"bfloat16", "complex32", "complex64", "complex128"}  # each ends the process
        return fatal if self.module.has_float64_support(self.index) else fatal | {"float64"}

    def driver_memory(self) -> Callable[[torch.device], int] | None:
        is_software = self.device_kind(self.index) == "software"
        return system.gauge() or (system.software_gauge() if is_software else None)

    def autocast_dtypes(self) -> tuple[torch.dtype, ...]:
        return ()  # the package lists float16, but operators raise inside a region

    def fallback_watch(self) -> FallbackWatch:
        return watch_warnings("on the DML backend and will fall back")
