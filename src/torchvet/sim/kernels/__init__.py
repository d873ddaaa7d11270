"""What each operator computes. A host kernel takes and returns CPU tensors; most are simply the CPU's own."""

import warnings
from typing import Any

from torchvet.sim import profiles
from torchvet.sim.internals import dispatch
from torchvet.sim.internals.dispatch import Kernel
from torchvet.sim.kernels import arithmetic, fused

FALLBACK_WARNING = "is not supported on the sim backend and will fall back to run on the CPU"

# Filled on first use.
host_kernels: dict[str, Kernel] = {}


def host_kernel(name: str) -> Kernel:
    if name not in host_kernels:
        host_kernels[name] = _build(name)
    return host_kernels[name]


def announce_fallback(name: str) -> None:
    warnings.warn(f"The operator 'aten::{name}' {FALLBACK_WARNING}.", UserWarning, stacklevel=2)


def _build(name: str) -> Kernel:
    profile = profiles.active()
    kernel = fused.KERNELS.get(name) or dispatch.operator(name)
    if profile.gpu_arithmetic:
        kernel = arithmetic.reordered(name, kernel)
    kernel = arithmetic.widened(name, kernel)
    if profile.gpu_arithmetic and (profile.tf32_matmul or name.startswith("convolution")):
        kernel = arithmetic.with_tf32_inputs(name, kernel)
    if profile.like_cuda:
        kernel = arithmetic.adapted(name, kernel)
    if name.partition(".")[0] not in profile.fallbacks:
        return kernel

    def falling_back(*args: Any, **kwargs: Any) -> Any:
        announce_fallback(name)
        return kernel(*args, **kwargs)

    return falling_back
