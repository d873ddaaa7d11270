"""Capabilities that take more than one function. Each `device` argument is a `torch.device`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import torch

Rounding = Literal["full", "tf32", "bf16"]


@dataclass(frozen=True, kw_only=True)
class Float32Precision:
    """How far float32 inputs may be rounded: not at all, to 10 bits of mantissa, or to 7."""

    matmul: Rounding = "full"
    convolution: Rounding = "full"


@dataclass(frozen=True, kw_only=True)
class CurrentDevice:
    """The index that a device without one, such as `torch.device("xpu")`, stands for."""

    get: Callable[[], int]
    set: Callable[[int], object]
    # A context that selects an index, and restores the one before.
    use: Callable[[int], AbstractContextManager[object]] | None = None


@dataclass(frozen=True, kw_only=True)
class Streams:
    """Queues of work. The objects follow `torch.cuda.Stream`."""

    create: Callable[[torch.device], Any]
    current: Callable[[torch.device], Any]
    use: Callable[[Any], AbstractContextManager[object]]


@dataclass(frozen=True, kw_only=True)
class MemoryStats:
    """The allocator's counters, in bytes."""

    allocated: Callable[[torch.device], int]
    peak: Callable[[torch.device], int] | None = None
    reset_peak: Callable[[torch.device], object] | None = None
    # Live tensors and the cache. Leave it out where the figure is a fixed pool size.
    reserved: Callable[[torch.device], int] | None = None
    free_and_total: Callable[[torch.device], tuple[int, int]] | None = None


@dataclass(frozen=True)
class MemoryGauge:
    """A reading for `driver_memory`, with the name that results give as its source."""

    source: str
    read: Callable[[torch.device], int]

    def __call__(self, device: torch.device) -> int:
        return self.read(device)


@dataclass(frozen=True, kw_only=True)
class RngState:
    """Saving and restoring the default generator. The state is opaque."""

    get: Callable[[torch.device], Any]
    set: Callable[[Any, torch.device], object]


@dataclass(frozen=True, kw_only=True)
class Pinning:
    """Page-locked host memory."""

    pin: Callable[[torch.Tensor], torch.Tensor]
    is_pinned: Callable[[torch.Tensor], bool]
    # What a DataLoader needs in order to pin its batches for this device.
    loader_options: Mapping[str, Any] = field(default_factory=lambda: {"pin_memory": True})

    @classmethod
    def standard(cls, device_type: str) -> Pinning:
        """Pinning by torch's own calls, which assume cuda up to torch 2.6 unless told the device."""
        import torch

        if device_type == "cuda" or torch.__version__ >= "2.7":
            return cls(pin=lambda tensor: tensor.pin_memory(), is_pinned=lambda tensor: tensor.is_pinned())
        return cls(
            pin=lambda tensor: tensor.pin_memory(device_type),
            is_pinned=lambda tensor: tensor.is_pinned(device_type),
            loader_options={"pin_memory": True, "pin_memory_device": device_type},
        )
