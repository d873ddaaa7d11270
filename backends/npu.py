"""Huawei Ascend."""

import torchvet
from torchvet.capabilities import FallbackWatch, Float32Precision, Pinning, watch_stderr


class Npu(torchvet.Backend):
    name = "npu"
    install = "install the CANN toolkit and a CPU build of torch, then the torch-npu of the same version"
    packages = ("torch-npu",)

    def load(self) -> None:
        import torch_npu  # noqa: F401

    def float32_precision(self) -> Float32Precision:
        # HF32 is at least as fine as TF32.
        return Float32Precision(
            matmul="tf32" if self.module.matmul.allow_hf32 else "full",
            convolution="tf32" if self.module.conv.allow_hf32 else "full",
        )

    def absent_dtypes(self) -> set[str]:
        return super().absent_dtypes() | {"float64", "complex128"}  # replaced by float32, with a warning

    def pinning(self) -> Pinning:
        return Pinning.standard("npu")

    def fallback_watch(self) -> FallbackWatch:
        return watch_stderr("on the NPU backend.*(fall ?back|running on CPU)")

    def process_group(self) -> str:
        return "hccl"
