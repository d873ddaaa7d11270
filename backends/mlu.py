"""Cambricon."""

from typing import Any

import torchvet
from torchvet.capabilities import FallbackWatch, Float32Precision, Pinning, watch_warnings


class Mlu(torchvet.Backend):
    name = "mlu"
    install = "install Neuware, and Cambricon's torch_mlu wheel or container"
    packages = ("torch_mlu",)

    def load(self) -> None:
        import torch_mlu  # noqa: F401

    def float32_precision(self) -> Float32Precision:
        import torch

        switches: Any = torch.backends
        return Float32Precision(
            matmul="tf32" if switches.mlu.matmul.allow_tf32 else "full",
            convolution="tf32" if switches.cnnl.allow_tf32 else "full",
        )

    def absent_dtypes(self) -> set[str]:
        return super().absent_dtypes() | {"float64", "complex128"}  # reported as such, stored as float32

    def pinning(self) -> Pinning:
        return Pinning.standard("mlu")

    def fallback_watch(self) -> FallbackWatch:
        return watch_warnings("on the MLU backend and will fall back")

    def process_group(self) -> str:
        return "cncl"
