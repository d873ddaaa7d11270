from __future__ import annotations

import platform
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import psutil
import torch

import torchvet
from torchvet.capabilities import Float32Precision, RngState


class Cpu(torchvet.Backend):
    name = "cpu"
    module = None  # the streams and events of torch.cpu are placeholders that do nothing

    def device(self, index: int | None = None) -> torch.device:
        return torch.device("cpu")

    def device_name(self, index: int) -> str:
        return f"{platform.machine()} CPU, {psutil.cpu_count()} threads"

    def device_kind(self, index: int) -> Literal["software"]:
        return "software"

    def total_memory(self, index: int) -> int:
        return psutil.virtual_memory().total

    def synchronize(self, *outputs: torch.Tensor) -> None:
        """The CPU queues nothing."""

    def float32_precision(self) -> Float32Precision:
        return Float32Precision()

    def autocast_dtypes(self) -> tuple[torch.dtype, ...]:
        return torch.bfloat16, torch.float16

    def grad_scaler(self) -> Callable[..., Any]:
        return partial(torch.amp.GradScaler, "cpu")

    def rng_state(self) -> RngState:
        return RngState(get=lambda _: torch.get_rng_state(), set=lambda state, _: torch.set_rng_state(state))

    def process_group(self) -> str:
        return "gloo"

    def compile_backend(self) -> str:
        return "aot_eager"  # inductor needs a C++ compiler here, whose absence is no fault of the device
