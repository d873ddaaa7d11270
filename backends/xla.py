"""PyTorch/XLA: TPUs, Neuron, and a CPU runtime."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

import torchvet
from torchvet.capabilities import FallbackWatch, Float32Precision, RngState, watch_counters

if TYPE_CHECKING:
    import torch

# Reading a value back is counted as a fallback, and the vendor expects these two.
EXPECTED_FALLBACKS = {"aten::_local_scalar_dense", "aten::nonzero"}


class Xla(torchvet.Backend):
    name = "xla"
    install = "needs Linux; then: pip install torch==2.9.1 torch-xla==2.9.0"
    packages = ("torch-xla", "libtpu")
    module = None
    # Without an accelerator's plugin only the CPU runtime can work; saying so spares a search for a cloud TPU.
    environment = {} if find_spec("libtpu") or find_spec("libneuronxla") else {"PJRT_DEVICE": "CPU"}

    def load(self) -> None:
        import torch_xla  # noqa: F401

    @property
    def runtime(self) -> str:
        from torch_xla import runtime

        return str(runtime.device_type())

    def device_count(self) -> int:
        import torch_xla

        return int(torch_xla.device_count())

    def device_name(self, index: int) -> str:
        from torch_xla.core import xla_model

        return f"XLA {xla_model.xla_device_kind()}"

    def device_kind(self, index: int) -> Literal["software", "discrete"]:
        return "software" if self.runtime == "CPU" else "discrete"

    def synchronize(self, *outputs: torch.Tensor) -> None:
        import torch_xla
        from torch_xla.core import xla_model

        torch_xla.sync(wait=True)
        xla_model.wait_device_ops()

    def end_step(self) -> None:
        import torch_xla

        torch_xla.sync()

    def manual_seed(self, seed: int) -> None:
        import torch_xla

        super().manual_seed(seed)
        for index in range(self.device_count()):
            torch_xla.manual_seed(seed, str(self.device(index)))

    def float32_precision(self) -> Float32Precision | None:
        return Float32Precision(matmul="bf16", convolution="bf16") if self.runtime == "TPU" else None

    def absent_dtypes(self) -> set[str]:
        narrowed = "1" in (os.environ.get("XLA_USE_BF16"), os.environ.get("XLA_DOWNCAST_BF16"))
        return {"float64", "complex128"} if narrowed or self.runtime == "NEURON" else set()

    def autocast_dtypes(self) -> tuple[torch.dtype, ...]:
        import torch

        return (torch.bfloat16, torch.float16) if self.runtime == "CPU" else (torch.bfloat16,)

    def grad_scaler(self) -> None:
        """The vendor has none."""

    def rng_state(self) -> RngState:
        from torch_xla.core import xla_model

        return RngState(
            get=lambda device: xla_model.get_rng_state(str(device)),
            set=lambda state, device: xla_model.set_rng_state(state, str(device)),
        )

    def fallback_watch(self) -> FallbackWatch:
        from torch_xla.debug import metrics

        def counts() -> dict[str, int]:
            names = set(metrics.executed_fallback_ops()) - EXPECTED_FALLBACKS
            return {name: metrics.counter_value(name) or 0 for name in names}

        return watch_counters(counts)

    def process_group(self) -> str | None:
        if self.runtime != "NEURON":
            return None  # only `torch_xla.launch` joins devices; a process started otherwise reduces with itself
        import torch_xla.distributed.xla_backend  # noqa: F401

        return "xla"

    def compile_backend(self) -> str:
        return "openxla"
