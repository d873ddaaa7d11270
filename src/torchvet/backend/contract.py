"""The device contract."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from torchvet.backend import features
from torchvet.backend.capabilities import (
    CurrentDevice,
    FallbackWatch,
    Float32Precision,
    MemoryStats,
    Pinning,
    RngState,
    Streams,
)

if TYPE_CHECKING:
    import torch

DeviceKind = Literal["discrete", "integrated", "software"]

# Each capability's name, and how to get its part. A backend lacks it if the part is None, False or empty.
CAPABILITIES: Mapping[str, Callable[[Backend], object]] = {
    "autocast": lambda backend: backend.autocast_dtypes(),
    "cache_release": lambda backend: backend.cache_release(),
    "compile": lambda backend: backend.compile_backend(),
    "current_device": lambda backend: backend.current_device(),
    "driver_memory": lambda backend: backend.driver_memory(),
    "events": lambda backend: backend.events(),
    "fallback_watch": lambda backend: backend.fallback_watch(),
    "float64": lambda backend: "float64" not in backend.absent_dtypes(),
    "grad_scaler": lambda backend: backend.grad_scaler(),
    "memory_cap": lambda backend: backend.memory_cap(),
    "memory_stats": lambda backend: backend.memory_stats(),
    "pinning": lambda backend: backend.pinning(),
    "process_group": lambda backend: backend.process_group(),
    "rng_state": lambda backend: backend.rng_state(),
    "streams": lambda backend: backend.streams(),
}


class Backend:
    """An adapter for one kind of device.

    Set `name`, import the vendor's package in `load`, and override what differs from the defaults,
    which come from a CUDA-like `torch.<device_type>` module, or else from `torch.accelerator`.
    """

    name: ClassVar[str]
    # How to get the backend; shown when it is unavailable.
    install: ClassVar[str] = ""
    # Distributions whose versions go into the results.
    packages: ClassVar[tuple[str, ...]] = ()
    # Set before torch is imported, unless the user has set them.
    environment: ClassVar[Mapping[str, str]] = {}
    # A simulated device is labelled as such, and is never part of `all`.
    simulated: ClassVar[bool] = False

    # The device that was asked for. Set by torchvet, after `load`.
    index: int = 0

    def load(self) -> None:
        """Import the vendor's package. Raise `torchvet.BackendUnavailable` to say that the device is absent."""

    @property
    def device_type(self) -> str:
        """torch's name for the device."""
        return self.name

    @property
    def module(self) -> Any:
        """The CUDA-like module that the defaults come from, or None."""
        import torch

        return getattr(torch, self.device_type, None)

    def _call(self, name: str) -> Any:
        return getattr(self.module, name, None)

    def _has(self, *names: str) -> bool:
        return all(self._call(name) is not None for name in names)

    def _try(self, feature: str, trial: Callable[[], object]) -> features.Result:
        return features.result(f"{feature} of {self.name}:{self.index}", trial, type(self))

    def _offers(self, feature: str, trial: Callable[[], object]) -> bool:
        """For what the module names. If it is broken it is still claimed, so that its checks report that."""
        return self._try(feature, trial) != "absent"

    def _accelerator(self, feature: str, trial: Callable[[Any], object]) -> Any:
        """torch's generic API, if the feature works through it on this device. The backend has promised nothing."""
        from torchvet.backend import accelerator

        def on_this_device() -> object:
            return accelerator.serves(self.device(self.index)) and trial(accelerator)

        return accelerator if self._try(f"generic {feature}", on_this_device) == "works" else None

    # Devices

    def device_count(self) -> int:
        if self._has("is_available") and not self.module.is_available():
            return 0
        return int(self.module.device_count()) if self._has("device_count") else 1

    def default_index(self) -> int:
        """The device to take when the user names none."""
        return 0

    def device(self, index: int | None = None) -> torch.device:
        """The device with this index; without one, the device that was asked for."""
        import torch

        return torch.device(self.device_type, self.index if index is None else index)

    def device_name(self, index: int) -> str:
        return str(self.module.get_device_name(index)) if self._has("get_device_name") else self.name

    def device_kind(self, index: int) -> DeviceKind | None:
        """None if unknown. Only a discrete device is taken to have memory of its own."""
        return None

    def total_memory(self, index: int) -> int | None:
        """In bytes."""
        if not self._has("get_device_properties"):
            return None
        return getattr(self.module.get_device_properties(index), "total_memory", None)

    def driver_version(self) -> str | None:
        return None

    # Core behaviour

    def synchronize(self, *outputs: torch.Tensor) -> None:
        """Return once the queued work, and all that `outputs` depend on, is complete."""
        import torch

        wait = self._call("synchronize")
        if wait is None and (generic := self._accelerator("wait", lambda api: api.can_wait(self.device(self.index)))):
            wait = generic.synchronize
        if wait is None:
            # Reading a value back is the only wait that such a device has.
            for output in outputs or (torch.ones(1).to(self.device(self.index)),):
                output.detach().reshape(-1)[:1].cpu()
        elif _takes_arguments(wait):
            used = {output.device for output in outputs if output.device.type == self.device_type}
            for device in used | {self.device(self.index)}:
                wait(device)
        else:
            wait()

    def end_step(self) -> None:
        """Launch the work that is being held back, without waiting. Only a device that builds graphs needs it."""

    def manual_seed(self, seed: int) -> None:
        """Seed the CPU and every device of this backend."""
        import torch

        torch.default_generator.manual_seed(seed)
        if seed_devices := self._call("manual_seed_all") or self._call("manual_seed"):
            seed_devices(seed)

    def float32_precision(self) -> Float32Precision | None:
        """The rounding in effect for float32. With None it is measured, and TF32 is the most allowed."""
        return None

    def absent_dtypes(self) -> set[str]:
        """Names of dtypes never to put on the device, such as "bfloat16": missing, faked or fatal ones."""
        lacks_bfloat16 = self._has("is_bf16_supported") and not self.module.is_bf16_supported()
        return {"bfloat16"} if lacks_bfloat16 else set()

    # Capabilities: each returns None, or nothing, where the backend lacks it. The defaults are tried once.

    def current_device(self) -> CurrentDevice | None:
        if not self._has("current_device", "set_device"):
            generic = self._accelerator("current device", lambda api: api.can_select_a_device())
            return generic.current_device() if generic else None
        part = CurrentDevice(get=self.module.current_device, set=self.module.set_device, use=self._call("device"))
        return part if self._offers("current device", lambda: part.set(part.get())) else None

    def streams(self) -> Streams | None:
        if not self._has("Stream", "current_stream", "stream"):
            generic = self._accelerator("streams", lambda api: api.has_streams(self.device(self.index)))
            return generic.streams() if generic else None
        part = Streams(create=self.module.Stream, current=self.module.current_stream, use=self.module.stream)
        return part if self._offers("streams", lambda: part.create(self.device(self.index))) else None

    def events(self) -> Callable[..., Any] | None:
        """A class like `torch.cuda.Event`."""
        import torch

        event: Callable[..., Any] | None = self._call("Event")
        if event is None:
            event = partial(torch.Event, self.device_type)
            return event if self._accelerator("events", lambda _: features.record_an_event(event)) else None
        return event if self._offers("events", event) else None

    def memory_stats(self) -> MemoryStats | None:
        device = self.device(self.index)
        if self._has("memory_allocated"):
            stats = MemoryStats(
                allocated=self.module.memory_allocated,
                peak=self._call("max_memory_allocated"),
                reset_peak=self._call("reset_peak_memory_stats"),
                reserved=self._call("memory_reserved"),
                free_and_total=self._call("mem_get_info"),
            )
        elif generic := self._accelerator("memory counters", lambda api: api.counts_memory(device)):
            stats = generic.memory_stats()
        else:
            return None
        # Many Intel GPUs refuse to say how much memory is free, and count the rest.
        refused: dict[str, Any] = {
            name: None
            for name in ("allocated", "peak", "reserved", "free_and_total")
            if (read := getattr(stats, name)) and not self._offers(f"{name} memory", partial(read, device))
        }
        return None if "allocated" in refused else replace(stats, **refused)

    def driver_memory(self) -> Callable[[torch.device], int] | None:
        """Bytes that this process holds on the device, as the driver or the system sees them."""
        return None

    def cache_release(self) -> Callable[[], object] | None:
        release: Callable[[], object] | None = self._call("empty_cache")
        if release is None:
            generic = self._accelerator("memory counters", lambda api: api.counts_memory(self.device(self.index)))
            release = generic.empty_cache if generic else None
        return release if release and self._offers("cache release", release) else None

    def memory_cap(self) -> Callable[[int | None, torch.device], object] | None:
        """A function that limits the allocator to a number of bytes, or with None lifts that limit."""
        limit, current = self._call("set_per_process_memory_fraction"), self._call("get_per_process_memory_fraction")
        total = self.total_memory(self.index) if limit else None
        if not (total and self._offers("cap", lambda: limit(current(self.index) if current else 1.0, self.index))):
            return None
        return lambda size, device: limit(1.0 if size is None else min(1.0, size / total), device.index)

    def autocast_dtypes(self) -> tuple[torch.dtype, ...]:
        """The reduced dtypes of `torch.autocast(device_type)`, its default first."""
        listed = self.module.get_amp_supported_dtype() if self._has("get_amp_supported_dtype") else ()
        absent = self.absent_dtypes()
        dtypes = tuple(one for one in listed if one.itemsize < 4 and str(one).removeprefix("torch.") not in absent)
        # torch makes every backend list dtypes, so some list them and cast nothing.
        casts = dtypes and self._offers("autocast", lambda: features.autocasts(self.device(self.index), dtypes[0]))
        return dtypes if casts else ()

    def grad_scaler(self) -> Callable[..., Any] | None:
        """A function from the keyword arguments of `torch.amp.GradScaler` to a scaler for this device."""
        import torch

        if torch.float16 not in self.autocast_dtypes():
            return None
        scaler: Callable[..., Any] | None = getattr(self._call("amp"), "GradScaler", None)
        if scaler is None and "float64" not in self.absent_dtypes():  # the generic one inverts its scale in float64
            scaler = partial(torch.amp.GradScaler, self.device_type)
        if scaler is None:
            return None
        return scaler if self._offers("scaler", partial(features.unscale, scaler, self.device(self.index))) else None

    def rng_state(self) -> RngState | None:
        if not self._has("get_rng_state", "set_rng_state"):
            return None
        part = RngState(get=self.module.get_rng_state, set=self.module.set_rng_state)
        return part if self._offers("rng state", lambda: features.has_a_state(part, self.device(self.index))) else None

    def pinning(self) -> Pinning | None:
        import torch

        if self.streams() is None:
            return None
        # A module does not say whether it can pin, so a trial that fails in any way means that it cannot.
        pinning = Pinning.standard(self.device_type)
        return pinning if self._try("pinning", lambda: pinning.pin(torch.zeros(1))) == "works" else None

    def fallback_watch(self) -> FallbackWatch | None:
        return None

    def process_group(self) -> str | None:
        """The backend name for `torch.distributed.init_process_group`, registered and ready."""
        return None

    def compile_backend(self) -> str | None:
        """The `backend` argument of `torch.compile`."""
        return None


def _takes_arguments(function: Callable[..., object]) -> bool:
    try:
        return bool(inspect.signature(function).parameters)
    except ValueError:  # a native function without a signature
        return False
