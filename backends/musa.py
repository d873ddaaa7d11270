"""Moore Threads."""

from typing import Any

import torchvet
from torchvet.capabilities import Float32Precision, Pinning


class Musa(torchvet.Backend):
    name = "musa"
    install = "install the MUSA SDK, and Moore Threads' own torch and torch_musa wheels or container"
    packages = ("torch_musa",)

    def load(self) -> None:
        import torch_musa  # noqa: F401

    def float32_precision(self) -> Float32Precision:
        import torch

        switches: Any = torch.backends
        if switches.mudnn.allow_tf32:  # one flag for both
            return Float32Precision(matmul="tf32", convolution="tf32")
        return Float32Precision()

    def pinning(self) -> Pinning:
        return Pinning.standard("musa")

    def process_group(self) -> str | None:
        import torch.distributed

        return "mccl" if torch.distributed.is_backend_available("mccl") else None  # some cards only
