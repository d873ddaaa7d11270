"""torchax: JAX behind a global dispatch mode. It runs on TPUs, and on JAX's CPU runtime."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

import torchvet

if TYPE_CHECKING:
    import torch


class Torchax(torchvet.Backend):
    name = "torchax"
    device_type = "jax"
    install = "needs Python 3.11 or later; then: pip install torchax jax flax torch==2.10.0"
    packages = ("torchax", "jax", "libtpu")
    # torchax turns telemetry on by default. Naming the CPU runtime spares a search for a cloud TPU.
    environment = {"ENABLE_RUNTIME_UPTIME_TELEMETRY": "0"} | (
        {} if find_spec("libtpu") or find_spec("jax_plugins") else {"JAX_PLATFORMS": "cpu"}
    )

    def load(self) -> None:
        import torchax

        torchax.enable_globally()  # type: ignore[attr-defined]  # mypy takes this file for the package

    def device_name(self, index: int) -> str:
        import jax

        return f"JAX {jax.devices()[index].device_kind}"

    def device_kind(self, index: int) -> Literal["software", "discrete"]:
        import jax

        return "software" if jax.default_backend() == "cpu" else "discrete"

    def synchronize(self, *outputs: torch.Tensor) -> None:
        import jax

        jax.block_until_ready(jax.live_arrays())

    def manual_seed(self, seed: int) -> None:
        import torchax

        super().manual_seed(seed)
        torchax.default_env().manual_seed(seed)  # type: ignore[attr-defined]

    def absent_dtypes(self) -> set[str]:
        import jax

        return set() if jax.config.jax_enable_x64 else {"float64", "complex128"}  # JAX narrows them silently
