"""Intel Gaudi."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torchvet
from torchvet.capabilities import FallbackWatch, MemoryStats, Pinning, watch_counters

if TYPE_CHECKING:
    import torch


class Hpu(torchvet.Backend):
    name = "hpu"
    install = "use Intel's Gaudi installer or container, which brings its own torch"
    packages = ("habana-torch-plugin",)

    def load(self) -> None:
        import habana_frameworks.torch.core  # noqa: F401

    def synchronize(self, *outputs: torch.Tensor) -> None:
        self.end_step()
        self.module.synchronize()

    def end_step(self) -> None:
        from habana_frameworks.torch.core import mark_step

        mark_step()  # launches the work in lazy mode

    def absent_dtypes(self) -> set[str]:
        return {"float64", "complex128"}  # computed as float32

    def memory_stats(self) -> MemoryStats | None:
        stats = super().memory_stats()
        return stats and replace(stats, reserved=None)  # that figure is the pool's limit

    def autocast_dtypes(self) -> tuple[torch.dtype, ...]:
        import torch

        return torch.bfloat16, torch.float16

    def pinning(self) -> Pinning:
        return Pinning.standard("hpu")

    def fallback_watch(self) -> FallbackWatch:
        return watch_counters(lambda: dict(self.module.metric_global("cpu_fallback").stats())["FallbackOps"])

    def process_group(self) -> str:
        import habana_frameworks.torch.distributed.hccl  # noqa: F401

        return "hccl"
