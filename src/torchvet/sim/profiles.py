"""The kinds of sound hardware that the device can imitate."""

from dataclasses import dataclass

from torchvet.errors import TorchvetError

VARIABLE = "TORCHVET_SIM_PROFILE"
DEFAULT = "exact"


@dataclass(frozen=True, kw_only=True)
class Profile:
    name: str
    # Synchronize, streams, events, memory counters, generators of its own, pinning and autocast.
    full_runtime: bool = True
    # TF32 inputs to products and convolutions, and sums taken in another order.
    gpu_arithmetic: bool = False
    # If False, that arithmetic rounds the inputs of convolutions only.
    tf32_matmul: bool = True
    # CUDA's tanh GELU in the fused encoder, its limits on dtypes, layouts and solvers, and its lasting index errors.
    like_cuda: bool = False
    # `mem_get_info` refuses, as on many Intel GPUs.
    knows_free_memory: bool = True
    # Device memory stays out of the host's RSS.
    hides_memory: bool = False
    # Bytes on each device, where that is not the allocator's default.
    capacity: int | None = None
    refused_dtypes: frozenset[str] = frozenset()
    fatal_dtypes: frozenset[str] = frozenset()
    # Operators that run on the CPU, with a warning.
    fallbacks: frozenset[str] = frozenset()


PROFILES = {
    profile.name: profile
    for profile in (
        Profile(name="exact"),
        Profile(name="large", capacity=12 * 2**30),
        Profile(name="gpu", gpu_arithmetic=True),
        # As on NVIDIA's cards by default: TF32 would hide the difference between the two forms of GELU.
        Profile(name="cuda", gpu_arithmetic=True, tf32_matmul=False, like_cuda=True),
        Profile(name="xpu", gpu_arithmetic=True, tf32_matmul=False, knows_free_memory=False),
        Profile(
            name="dml",
            full_runtime=False,
            hides_memory=True,
            refused_dtypes=frozenset({"float64"}),
            fatal_dtypes=frozenset({"bfloat16", "complex32", "complex64", "complex128"}),
            fallbacks=frozenset({"erfinv", "histc", "kthvalue", "linalg_qr", "logcumsumexp", "median", "mode"}),
        ),
    )
}

_active = PROFILES[DEFAULT]


def find(name: str) -> Profile:
    if name not in PROFILES:
        raise TorchvetError(f"{VARIABLE}: unknown profile {name!r}. Give one of {', '.join(PROFILES)}.")
    return PROFILES[name]


def active() -> Profile:
    return _active


def activate(profile: Profile) -> None:
    global _active
    _active = profile
