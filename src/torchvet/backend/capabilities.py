"""The optional parts of a backend that take more than one function, and the watches for fallbacks to the CPU.

Each `device` argument is a `torch.device`.
"""

from __future__ import annotations

import os
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import torch

Rounding = Literal["full", "tf32", "bf16"]
# Calling it gives a context. Once that is left, its list names the operators that fell back inside.
FallbackWatch = Callable[[], AbstractContextManager[list[str]]]
_END = b"\0end of the watch\n"
_MOST_FALLBACKS = 10_000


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


def _operators(messages: Iterable[str], pattern: str) -> list[str]:
    """The operator that each matching message names, or the message itself where it names none."""
    found = []
    for message in messages:
        if re.search(pattern, message):
            operator = re.search(r"\w+::[\w.]*\w", message)
            found.append(operator[0] if operator else message.split(" (Triggered internally")[0].strip())
    return list(dict.fromkeys(found))


def watch_warnings(pattern: str) -> FallbackWatch:
    """For a backend that issues a Python warning matching the regular expression."""

    @contextmanager
    def watch() -> Iterator[list[str]]:
        import torch

        operators: list[str] = []
        warned_always = torch.is_warn_always_enabled()
        torch.set_warn_always(True)  # otherwise only the first fallback of the process is announced
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                yield operators
        finally:
            torch.set_warn_always(warned_always)
        operators += _operators((str(warning.message) for warning in caught), pattern)

    return watch


def watch_stderr(pattern: str) -> FallbackWatch:
    """For a backend that writes a matching line to native stderr, or may issue it as a warning."""

    @contextmanager
    def watch() -> Iterator[list[str]]:
        # A pipe and not a file, which a driver that prints without end would fill the disk with.
        sys.stderr.flush()
        (reader, writer), stderr, printed = os.pipe(), os.dup(2), dict[str, None]()

        def pass_on() -> None:
            with os.fdopen(reader, "rb") as pipe:
                line = b""
                while not line.endswith(_END):
                    line = pipe.readline(2**20)
                    os.write(stderr, line.removesuffix(_END))
                    if len(printed) < _MOST_FALLBACKS:
                        printed.update(
                            dict.fromkeys(_operators([line.removesuffix(_END).decode(errors="replace")], pattern))
                        )

        thread = threading.Thread(target=pass_on, daemon=True)
        thread.start()
        os.dup2(writer, 2)
        try:
            with watch_warnings(pattern)() as operators:
                yield operators
        finally:
            sys.stderr.flush()
            os.dup2(stderr, 2)
            os.write(writer, _END)
            thread.join()
            os.close(writer)
            os.close(stderr)
        operators += [name for name in printed if name not in operators]

    return watch


def watch_counters(read: Callable[[], Mapping[str, int]]) -> FallbackWatch:
    """For a backend that counts fallbacks. `read` gives the count so far for each operator."""

    @contextmanager
    def watch() -> Iterator[list[str]]:
        operators: list[str] = []
        before = dict(read())
        yield operators
        operators += [name for name, count in read().items() if count > before.get(name, 0)]

    return watch
