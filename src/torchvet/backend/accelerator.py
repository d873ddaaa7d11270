"""Parts that come from torch's own API for any device: `torch.accelerator`, `torch.Stream` and `torch.Event`.

torch answers these calls with placeholders for a backend that does not implement them. So each part has a trial
that tells the real thing from a placeholder.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torchvet.backend.capabilities import CurrentDevice, MemoryStats, Streams

# It is missing before torch 2.6, and gains its memory calls in 2.9.
_api: Any = getattr(torch, "accelerator", None)


def serves(device: torch.device) -> bool:
    """Whether `torch.accelerator` stands for this type of device. It serves one type in a process."""
    return _api is not None and getattr(_api.current_accelerator(), "type", None) == device.type


def current_device() -> CurrentDevice:
    return CurrentDevice(
        get=_api.current_device_index, set=_api.set_device_index, use=getattr(_api, "device_index", None)
    )


def can_select_a_device() -> bool:
    """A placeholder always answers 0, so this needs a second device."""
    first, count = _api.current_device_index(), _api.device_count()
    if count < 2:
        return False
    try:
        _api.set_device_index((first + 1) % count)
        return bool(_api.current_device_index() != first)
    finally:
        _api.set_device_index(first)


def streams() -> Streams:
    return Streams(create=torch.Stream, current=_api.current_stream, use=_using)


def has_streams(device: torch.device) -> bool:
    """A placeholder hands out the current stream again."""
    return bool(torch.Stream(device) != _api.current_stream(device))


@contextmanager
def _using(stream: Any) -> Iterator[None]:
    """`torch.Stream` is no context before torch 2.7. Setting a stream also selects its device."""
    index, before = _api.current_device_index(), _api.current_stream(stream.device)
    _api.set_stream(stream)
    try:
        yield
    finally:
        _api.set_stream(before)
        _api.set_device_index(index)


def can_wait(device: torch.device) -> bool:
    """Only a backend with real streams is trusted, since a placeholder returns at once."""
    synchronize(device)
    return has_streams(device)


def synchronize(device: torch.device) -> None:
    _api.synchronize(device)


def memory_stats() -> MemoryStats:
    return MemoryStats(
        allocated=_api.memory_allocated,
        peak=_api.max_memory_allocated,
        reset_peak=_api.reset_peak_memory_stats,
        reserved=_api.memory_reserved,
        free_and_total=getattr(_api, "get_memory_info", None),
    )


def counts_memory(device: torch.device) -> bool:
    """A placeholder always answers 0."""
    held = torch.ones(1024).to(device)
    return bool(_api.memory_allocated(device) >= held.nbytes)


def empty_cache() -> None:
    _api.empty_cache()
