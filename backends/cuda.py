"""NVIDIA's CUDA, and AMD's ROCm, which answers to the same name."""

import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch

import torchvet
from torchvet.capabilities import Float32Precision, Pinning


class Cuda(torchvet.Backend):
    name = "cuda"
    install = "install the GPU's driver, and a CUDA or ROCm build of torch from pytorch.org"

    def device_kind(self, index: int) -> Literal["discrete", "integrated"]:
        return "integrated" if torch.cuda.get_device_properties(index).is_integrated else "discrete"

    def driver_version(self) -> str:
        return f"ROCm runtime {torch.version.hip}" if torch.version.hip else f"CUDA runtime {torch.version.cuda}"

    def float32_precision(self) -> Float32Precision:
        if not torch.version.hip and torch.cuda.get_device_capability(self.index) < (8, 0):
            return Float32Precision()  # TF32 came with Ampere
        return Float32Precision(
            matmul="tf32" if torch.backends.cuda.matmul.allow_tf32 else "full",
            convolution="tf32" if torch.backends.cudnn.allow_tf32 else "full",
        )

    def autocast_dtypes(self) -> tuple[torch.dtype, ...]:
        return (torch.float16, torch.bfloat16) if torch.cuda.is_bf16_supported() else (torch.float16,)

    def grad_scaler(self) -> Callable[..., Any]:
        return partial(torch.amp.GradScaler, "cuda")

    def pinning(self) -> Pinning:
        return Pinning.standard("cuda")

    def process_group(self) -> str:
        return "gloo" if sys.platform == "win32" else "nccl"

    def compile_backend(self) -> str | None:
        usable = importlib.util.find_spec("triton") and torch.cuda.get_device_capability(self.index) >= (7, 0)
        return "inductor" if usable else None
