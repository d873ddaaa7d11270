"""DeepSpeed's device layer for an adapter."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from deepspeed.accelerator.cpu_accelerator import CPU_Accelerator
from deepspeed.ops.op_builder.cpu import NotImplementedBuilder
from torch import Tensor

from torchvet.backend.contract import Backend
from torchvet.launcher.cuda_module import Devices, functions

# DeepSpeed gives these the names and the arguments that they have in `torch.cuda`.
_AS_IN_CUDA = (
    *("set_device", "current_device", "device_count", "synchronize", "empty_cache", "stream"),
    *("current_stream", "default_stream", "manual_seed", "manual_seed_all", "get_rng_state", "set_rng_state"),
    *("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved"),
    *("reset_max_memory_allocated", "reset_peak_memory_stats", "is_bf16_supported"),
)


class AdapterAccelerator(CPU_Accelerator):
    """The CPU's class supplies what needs no device, such as doing without graphs and profiler ranges."""

    def __init__(self, backend: Backend) -> None:
        super().__init__()
        self._backend, self._devices, self._streams = backend, Devices(backend), backend.streams()
        self._name, self._communication_backend_name = backend.device().type, backend.process_group()
        self._compile_backend = backend.compile_backend()
        # DeepSpeed reads the counters only for its log, so one that is missing needs no warning.
        self._cuda = functions(backend, self._devices, lambda _: None)
        for name in _AS_IN_CUDA:
            for spelling in (name, name.replace("reserved", "cached")):
                setattr(self, spelling, self._cuda[name])

    def is_synchronized_device(self) -> bool:
        return self._streams is None

    def use_host_timers(self) -> bool:
        return True

    def device_name(self, device_index: int | None = None) -> str:
        return str(self._name if device_index is None else self._devices.at(device_index))

    def current_device_name(self) -> str:
        return str(self._devices.at())

    def device(self, device_index: int | None = None) -> torch.device:
        return self._devices.at(device_index)

    def on_accelerator(self, tensor: Tensor) -> bool:
        return bool(tensor.device.type == self._name)

    @property
    def Stream(self) -> Any:
        return self._streams and partial(self._streams.create, self._devices.at())

    @property
    def Event(self) -> Any:
        return self._backend.events()

    def total_memory(self, device_index: int | None = None) -> int:
        return int(self._cuda["get_device_properties"](device_index).total_memory)

    def available_memory(self, device_index: int | None = None) -> int:
        return int(self._cuda["mem_get_info"](device_index)[0])

    def is_fp16_supported(self) -> bool:
        return "float16" not in self._backend.absent_dtypes()

    def is_fp64_supported(self) -> bool:
        return "float64" not in self._backend.absent_dtypes()

    def supported_dtypes(self) -> list[torch.dtype]:
        names = ("float32", "bfloat16", "float16")
        return [getattr(torch, name) for name in names if name not in self._backend.absent_dtypes()]

    def get_op_builder(self, class_name: str) -> Any:
        """DeepSpeed's kernels for the CPU would read the device's tensors as host memory."""
        return NotImplementedBuilder

    def create_op_builder(self, op_name: str) -> Any:
        return None if op_name == "ShareMemCommBuilder" else NotImplementedBuilder()
