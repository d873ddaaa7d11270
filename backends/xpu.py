"""Intel GPUs."""

import torch

import torchvet
from torchvet.backend.system import triton_can_build
from torchvet.capabilities import FallbackWatch, Pinning, watch_warnings


class Xpu(torchvet.Backend):
    name = "xpu"
    install = "install Intel's driver, then: pip install torch --index-url https://download.pytorch.org/whl/xpu"

    def driver_version(self) -> str | None:
        return getattr(torch.xpu.get_device_properties(self.index), "driver_version", None)

    def absent_dtypes(self) -> set[str]:
        has_float64 = torch.xpu.get_device_properties(self.index).has_fp64
        return super().absent_dtypes() | (set() if has_float64 else {"float64", "complex128"})

    def autocast_dtypes(self) -> tuple[torch.dtype, ...]:
        return (torch.float16, torch.bfloat16) if torch.xpu.is_bf16_supported() else (torch.float16,)

    def pinning(self) -> Pinning:
        return Pinning.standard("xpu")

    def fallback_watch(self) -> FallbackWatch:
        return watch_warnings("fallback from XPU to CPU|on the XPU backend is falling back")

    def process_group(self) -> str | None:
        return "xccl" if getattr(torch.distributed, "is_xccl_available", bool)() else None

    def compile_backend(self) -> str | None:
        return "inductor" if triton_can_build("CXX", "icpx", "g++", "clang++", "cl") else None
