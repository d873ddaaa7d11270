"""Apple silicon."""

import os
import platform
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch

import torchvet
from torchvet.capabilities import FallbackWatch, Float32Precision, MemoryStats, watch_warnings


class Mps(torchvet.Backend):
    name = "mps"
    install = "needs a Mac with Apple silicon and macOS 14 or later; then: pip install torch"

    def device_count(self) -> int:
        return int(torch.backends.mps.is_available())

    def device_name(self, index: int) -> str:
        return str(getattr(torch.backends.mps, "get_name", lambda: "Apple GPU")())

    def device_kind(self, index: int) -> Literal["integrated"]:
        return "integrated"

    def total_memory(self, index: int) -> int | None:
        return torch.mps.recommended_max_memory() if torch.__version__ >= "2.5" else None

    def driver_version(self) -> str:
        switches = ("PYTORCH_MPS_FAST_MATH", "PYTORCH_MPS_PREFER_METAL")  # these change the answers
        set_switches = [f"{name}={os.environ[name]}" for name in switches if name in os.environ]
        return " ".join([f"macOS {platform.mac_ver()[0]}", *set_switches])

    def float32_precision(self) -> Float32Precision:
        return Float32Precision()

    def absent_dtypes(self) -> set[str]:
        has_bfloat16 = torch.backends.mps.is_macos_or_newer(14, 0)
        return {"float64", "complex128"} | (set() if has_bfloat16 else {"bfloat16"})

    def memory_stats(self) -> MemoryStats:
        return MemoryStats(allocated=lambda _: torch.mps.current_allocated_memory())

    def driver_memory(self) -> Callable[[torch.device], int]:
        return lambda _: torch.mps.driver_allocated_memory()

    def memory_cap(self) -> Callable[[int | None, torch.device], object] | None:
        total = self.total_memory(0)
        if not total:
            return None
        # 1.7 is torch's default. A fraction of 0 would remove the limit that protects the host.
        default = float(os.environ.get("PYTORCH_MPS_HIGH_WATERMARK_RATIO", 1.7))
        return lambda size, _: torch.mps.set_per_process_memory_fraction(size / total if size else default)

    def autocast_dtypes(self) -> tuple[torch.dtype, ...]:
        if torch.__version__ >= "2.6" and "bfloat16" not in self.absent_dtypes():
            return torch.float16, torch.bfloat16
        return (torch.float16,) if torch.__version__ >= "2.5" else ()

    def grad_scaler(self) -> Callable[..., Any] | None:
        return partial(torch.amp.GradScaler, "mps") if torch.__version__ >= "2.8" else None

    def fallback_watch(self) -> FallbackWatch:
        return watch_warnings("on the MPS backend and will fall back")
