"""`torch.sim`, which follows `torch.cuda`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

from torchvet.sim import devices, profiles, rng, streams
from torchvet.sim.allocator import Allocator, allocators
from torchvet.sim.devices import DeviceLike
from torchvet.sim.internals import DEVICE_TYPE


@dataclass(frozen=True)
class DeviceProperties:
    name: str
    total_memory: int


def _allocator(device: DeviceLike) -> Allocator:
    return allocators[devices.index_of(device)]


def is_available() -> bool:
    return True


def is_initialized() -> bool:
    return not devices.is_forked()


def device_count() -> int:
    return devices.COUNT


def current_device() -> int:
    return devices.index_of(None)


def set_device(device: DeviceLike) -> None:
    devices.select(device)


@contextmanager
def device(device: DeviceLike) -> Iterator[None]:
    """Select a device for a while. None and negative indices change nothing."""
    previous = devices.current_index()
    if not (isinstance(device, int) and device < 0):
        devices.select(device)
    try:
        yield
    finally:
        devices.select(previous)


def get_device_name(device: DeviceLike = None) -> str:
    return f"Simulated device {devices.index_of(device)} ({profiles.active().name})"


def get_device_properties(device: DeviceLike = None) -> DeviceProperties:
    return DeviceProperties(get_device_name(device), _allocator(device).capacity)


def is_bf16_supported() -> bool:
    return "bfloat16" not in profiles.active().fatal_dtypes


def get_amp_supported_dtype() -> list[torch.dtype]:
    """DirectML lists float16, and casts nothing."""
    return [torch.float16, torch.bfloat16] if profiles.active().full_runtime else [torch.float16]


def memory_allocated(device: DeviceLike = None) -> int:
    return _allocator(device).allocated()


def max_memory_allocated(device: DeviceLike = None) -> int:
    return _allocator(device).peak_allocated


def memory_reserved(device: DeviceLike = None) -> int:
    return _allocator(device).reserved()


def max_memory_reserved(device: DeviceLike = None) -> int:
    return _allocator(device).peak_reserved


def memory_stats(device: DeviceLike = None) -> dict[str, int]:
    return {
        "allocated_bytes.all.current": memory_allocated(device),
        "allocated_bytes.all.peak": max_memory_allocated(device),
        "reserved_bytes.all.current": memory_reserved(device),
        "reserved_bytes.all.peak": max_memory_reserved(device),
    }


def reset_peak_memory_stats(device: DeviceLike = None) -> None:
    _allocator(device).reset_peaks()


def driver_allocated_memory(device: DeviceLike = None) -> int:
    return _allocator(device).held()


def mem_get_info(device: DeviceLike = None) -> tuple[int, int]:
    if not profiles.active().knows_free_memory:
        raise RuntimeError("The device doesn't support querying the available free memory.")
    allocator = _allocator(device)
    return max(0, allocator.capacity - allocator.held()), allocator.capacity


def empty_cache() -> None:
    if not devices.is_forked():
        for allocator in allocators:
            allocator.empty_cache()


def set_per_process_memory_fraction(fraction: float, device: DeviceLike = None) -> None:
    if not 0 <= fraction <= 1:
        raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
    _allocator(device).fraction = fraction


_ALWAYS: tuple[Any, ...] = (
    *(is_available, is_initialized, device_count, current_device, set_device, device),
    *(get_device_name, get_device_properties, is_bf16_supported, get_amp_supported_dtype),
    rng.manual_seed_all,
)
_FULL_RUNTIME: tuple[Any, ...] = (
    *(memory_allocated, max_memory_allocated, memory_reserved, max_memory_reserved, reset_peak_memory_stats),
    *(memory_stats, driver_allocated_memory, mem_get_info, empty_cache, set_per_process_memory_fraction),
    *(streams.Stream, streams.Event, streams.stream, streams.set_stream, streams.synchronize),
    *(streams.current_stream, streams.default_stream),
    *(rng.manual_seed, rng.initial_seed, rng.get_rng_state, rng.set_rng_state),
    *(rng.get_rng_state_all, rng.set_rng_state_all),
)


def build() -> ModuleType:
    module = ModuleType(f"torch.{DEVICE_TYPE}", "The simulated device of torchvet.")
    for member in _ALWAYS + (_FULL_RUNTIME if profiles.active().full_runtime else ()):
        setattr(module, member.__name__, member)
    return module
