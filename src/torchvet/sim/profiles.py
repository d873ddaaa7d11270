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
        Profile(
            name="dml",
            full_runtime=False,
            hides_memory=True,
            refused_dtypes=frozenset({"float64", "complex128"}),
            fatal_dtypes=frozenset({"bfloat16"}),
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
