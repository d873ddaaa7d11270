"""torch's own lazy tensors, run by TorchScript on the CPU."""

from typing import Literal

import torch
import torch._lazy
import torch._lazy.metrics
import torch._lazy.ts_backend

import torchvet
from torchvet.capabilities import FallbackWatch, watch_counters


class Lazy(torchvet.Backend):
    name = "lazy"
    install = "is part of torch, except in builds without the TorchScript backend"
    module = None

    def load(self) -> None:
        torch._lazy.ts_backend.init()

    def device_name(self, index: int) -> str:
        return "TorchScript lazy tensors"

    def device_kind(self, index: int) -> Literal["software"]:
        return "software"

    def synchronize(self, *outputs: torch.Tensor) -> None:
        torch._lazy.mark_step(wait=True)
        torch._lazy.wait_device_ops()

    def end_step(self) -> None:
        torch._lazy.mark_step()

    def fallback_watch(self) -> FallbackWatch:
        def counts() -> dict[str, int]:
            names = [name for name in torch._lazy.metrics.counter_names() if name.startswith("aten::")]
            # Reading a value back is counted too, and is no fallback.
            fallbacks = set(names) - {"aten::_local_scalar_dense"}
            return {name: torch._lazy.metrics.counter_value(name) for name in fallbacks}

        return watch_counters(counts)
