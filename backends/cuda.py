"""NVIDIA's CUDA, and AMD's ROCm, which answers to the same name."""

import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch

import torchvet
from torchvet.backend.system import triton_can_build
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
        cudnn: Any = torch.backends.cudnn
        if hasattr(cudnn, "conv"):  # once a program has set these newer switches, reading the older ones raises
            matmul = torch.backends.cuda.matmul.fp32_precision == "tf32"
            convolution = "tf32" in (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision)
        else:
            matmul, convolution = torch.backends.cuda.matmul.allow_tf32, cudnn.allow_tf32
        matmul |= os.environ.get("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE") == "1"
        return Float32Precision(matmul="tf32" if matmul else "full", convolution="tf32" if convolution else "full")

    def autocast_dtypes(self) -> tuple[torch.dtype, ...]:
        return (torch.float16, torch.bfloat16) if torch.cuda.is_bf16_supported() else (torch.float16,)

    def grad_scaler(self) -> Callable[..., Any]:
        return partial(torch.amp.GradScaler, "cuda")

    def pinning(self) -> Pinning:
        return Pinning.standard("cuda")

    def process_group(self) -> str:
        return "gloo" if sys.platform == "win32" else "nccl"

    def compile_backend(self) -> str | None:
        usable = triton_can_build("CC", "gcc", "clang", "cl") and torch.cuda.get_device_capability(self.index) >= (7, 0)
        return "inductor" if usable else None
