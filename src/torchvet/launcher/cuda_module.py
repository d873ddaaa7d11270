"""`torch.cuda`, answered by a backend."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch import Tensor

from torchvet.backend.contract import Backend
from torchvet.backend.loader import device_name
from torchvet.backend.patches import Patches
from torchvet.errors import TorchvetError

_TENSOR_TYPES = ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
# These know that there is no CUDA, and would go on to call its kernels if they were told otherwise.
_TOLD_THE_TRUTH = ("torch", "torchvet", "torch_xla", "torch_npu", "torch_mlu", "torch_musa", "habana_frameworks")


class Devices:
    """cuda:0 is the device that was asked for, and the backend's other devices follow."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self.current = backend, 0
        self.indices = sorted(range(backend.device_count()), key=lambda index: index != backend.index)

    def number(self, named: Any = None) -> int:
        """CUDA's index, from any way of naming a device."""
        device = None if named is None or type(named) is int else torch.device(named)
        number = named if device is None else device.index
        if device is not None and device.type != "cuda" and number in self.indices:
            return self.indices.index(number)
        if number is not None and number >= len(self.indices):
            count = len(self.indices)
            raise TorchvetError(
                f"there is no cuda:{number}: {self._backend.name} has {count} device{'s' * (count > 1)}"
            )
        return self.current if number is None or number < 0 else int(number)

    def index(self, named: Any = None) -> int:
        return self.indices[self.number(named)]

    def at(self, named: Any = None) -> torch.device:
        return self._backend.device(self.index(named))

    def select(self, named: Any) -> None:
        self.current = self.number(named)
        if current := self._backend.current_device():
            current.set(self.index())

    @contextmanager
    def selected(self, named: Any) -> Iterator[None]:
        before = self.current
        self.select(named)
        try:
            yield
        finally:
            self.select(before)


def functions(backend: Backend, devices: Devices, warn: Callable[[str], None]) -> dict[str, Any]:
    """By their names in `torch.cuda`."""
    about_work = _about_streams(backend, devices) | _about_randomness(backend, devices, warn)
    return _about_devices(backend, devices) | _about_memory(backend, devices, warn) | about_work


def install(patches: Patches, backend: Backend, devices: Devices, warn: Callable[[str], None]) -> None:
    def lacks(*_: Any, **__: Any) -> NoReturn:
        raise TorchvetError(f"this call needs CUDA itself, and has no counterpart on {backend.name}")

    answers = functions(backend, devices, warn)
    for module in (torch.cuda, torch.cuda.random, torch.cuda.memory):
        for name in answers.keys() & vars(module).keys():
            patches.wrap(module, name, partial(_unless_torch_asks, answers[name]))
    for module in (torch, torch.random):  # it seeds CUDA, and only some other devices
        patches.wrap(
            module, "manual_seed", partial(_unless_torch_asks, partial(_seed_all, backend, module.manual_seed))
        )
    patches.wrap(torch, "set_default_tensor_type", _set_default_tensor_type)
    event = backend.events() or partial(_HostEvent, backend)
    for name, make in {"Stream": _new_stream(backend, devices), "Event": event, "CUDAGraph": lacks}.items():
        patches.set(torch.cuda, name, _class_that_calls(getattr(torch.cuda, name), make))
    patches.set(torch.cuda, "device", _class_that_calls(torch.cuda.device, devices.selected))
    for name in (f"{kind}Tensor" for kind in _TENSOR_TYPES):
        patches.set(torch.cuda, name, _tensor_type(getattr(torch, name), backend.device().type))
    for name in ("range_push", "range_pop", "mark"):
        patches.set(torch.cuda.nvtx, name, _nothing)
    patches.set(torch.cuda, "_lazy_init", lacks)  # all other use of CUDA begins with it
    generic = {name: answers[name] for name in ("is_available", "device_count", "synchronize", "empty_cache")}
    for name, answer in (generic | {"current_accelerator": lambda *_, **__: torch.device("cuda")}).items():
        if hasattr(getattr(torch, "accelerator", None), name):
            patches.wrap(torch.accelerator, name, partial(_unless_torch_asks, answer))


def dtype_of(tensor_type: Any) -> torch.dtype | None:
    """None unless it is one of CUDA's tensor types, or the name of one."""
    if isinstance(tensor_type, str) and tensor_type.startswith("torch.cuda."):
        tensor_type = getattr(torch.cuda, tensor_type.rpartition(".")[2], None)
    return getattr(tensor_type, "redirected_dtype", None)


def _unless_torch_asks(answer: Any, original: Any, *args: Any, **kwargs: Any) -> Any:
    package = sys._getframe(2).f_globals.get("__name__", "").partition(".")[0]
    is_an_adapter = package.startswith("torchvet_adapter")
    return (original if package in _TOLD_THE_TRUTH or is_an_adapter else answer)(*args, **kwargs)


def _nothing(*_: Any, **__: Any) -> None:
    pass


def _class_that_calls(native: type, make: Callable[..., Any]) -> type:
    """Libraries use these names in annotations and in `isinstance`, so each must stay a class.

    The compiler of torch 2.4, which every optimizer imports, also asks for their base classes.
    """
    return type(native.__name__, (native,), {"__new__": lambda _, *args, **kwargs: make(*args, **kwargs)})


def _tensor_type(on_cpu: Any, device_type: str) -> type:
    class TensorType(type):
        dtype = redirected_dtype = on_cpu.dtype

        def __call__(cls, *args: Any, **_: Any) -> Any:
            return on_cpu(*args).cuda()

        def __instancecheck__(cls, one: Any) -> bool:
            return isinstance(one, Tensor) and (one.device.type, one.dtype) == (device_type, cls.dtype)

    return TensorType(on_cpu.__name__, (), {})


def _set_default_tensor_type(original: Any, tensor_type: Any) -> None:
    if dtype := dtype_of(tensor_type):
        torch.set_default_dtype(dtype)
        torch.set_default_device("cuda")
    else:
        torch.set_default_device(None)
        original(tensor_type)


def _seed_all(backend: Backend, seed_torch: Any, seed: int) -> Any:
    backend.manual_seed(int(seed))
    return seed_torch(seed)


def _about_devices(backend: Backend, devices: Devices) -> dict[str, Any]:
    def properties(device: Any = None) -> SimpleNamespace:
        index = devices.index(device)
        sizes = {"total_memory": backend.total_memory(index) or 0, "major": 0, "minor": 0, "multi_processor_count": 1}
        return SimpleNamespace(name=device_name(backend, index), **sizes)

    return {
        "is_available": lambda: True,
        "is_initialized": lambda: True,
        "init": _nothing,
        "device_count": lambda: len(devices.indices),
        "current_device": lambda: devices.current,
        "set_device": lambda device: devices.select(device),
        "get_device_name": lambda device=None: properties(device).name,
        "get_device_properties": properties,
        # So that no library takes a path that is made for one of NVIDIA's chips.
        "get_device_capability": lambda device=None: (0, 0),
        "is_bf16_supported": lambda *_, **__: "bfloat16" not in backend.absent_dtypes(),
        "is_current_stream_capturing": lambda: False,
        "synchronize": lambda device=None: backend.synchronize(),
    }


def _about_memory(backend: Backend, devices: Devices, warn: Callable[[str], None]) -> dict[str, Any]:
    def ask(field: str, lacking: Any, device: Any = None) -> Any:
        if read := getattr(backend.memory_stats(), field, None):
            return read(devices.at(device))
        warn(f"{backend.name} does not count its memory as CUDA does, so some counters stay at their first value.")
        return lacking

    def limit(fraction: float, device: Any = None) -> None:
        if (cap := backend.memory_cap()) and total:
            cap(int(fraction * total), devices.at(device))
        else:
            warn(f"{backend.name} cannot limit its memory, so set_per_process_memory_fraction does nothing.")

    total = backend.total_memory(backend.index) or 0
    return {
        "memory_allocated": partial(ask, "allocated", 0),
        "max_memory_allocated": partial(ask, "peak", 0),
        **dict.fromkeys(("memory_reserved", "max_memory_reserved"), partial(ask, "reserved", 0)),
        **dict.fromkeys(("reset_peak_memory_stats", "reset_max_memory_allocated"), partial(ask, "reset_peak", None)),
        "mem_get_info": partial(ask, "free_and_total", (total, total)),
        "memory_summary": lambda device=None, **_: f"{ask('allocated', 0, device):,} bytes are allocated.",
        "empty_cache": lambda: (backend.cache_release() or _nothing)(),
        "set_per_process_memory_fraction": limit,
        "ipc_collect": _nothing,
    }


def _about_randomness(backend: Backend, devices: Devices, warn: Callable[[str], None]) -> dict[str, Any]:
    def seed(number: int) -> None:
        state = torch.get_rng_state()
        backend.manual_seed(number)
        torch.set_rng_state(state)

    def get_state(device: Any = "cuda") -> Any:
        if rng := backend.rng_state():
            return rng.get(devices.at(device))
        warn(f"{backend.name} cannot save its generator, so a resumed run draws other random numbers.")
        return torch.zeros(0, dtype=torch.uint8)

    def set_state(state: Any, device: Any = "cuda") -> None:
        if rng := backend.rng_state():
            rng.set(state, devices.at(device))

    def set_states(states: Any) -> None:
        for number, state in zip(range(len(devices.indices)), states, strict=False):
            set_state(state, number)

    return {
        **dict.fromkeys(("manual_seed", "manual_seed_all"), seed),
        "initial_seed": torch.initial_seed,
        "get_rng_state": get_state,
        "set_rng_state": set_state,
        "get_rng_state_all": lambda: list(map(get_state, range(len(devices.indices)))),
        "set_rng_state_all": set_states,
    }


def _about_streams(backend: Backend, devices: Devices) -> dict[str, Any]:
    def current(device: Any = None) -> Any:
        return streams.current(devices.at(device)) if (streams := backend.streams()) else _OnlyStream(backend)

    def use(stream: Any) -> Any:
        return streams.use(stream) if (streams := backend.streams()) else nullcontext()

    return {"current_stream": current, "default_stream": current, "stream": use}


def _new_stream(backend: Backend, devices: Devices) -> Callable[..., Any]:
    def make(device: Any = None, *_: Any, **__: Any) -> Any:
        return streams.create(devices.at(device)) if (streams := backend.streams()) else _OnlyStream(backend)

    return make


class _OnlyStream(nullcontext):  # type: ignore[type-arg]
    """A device without streams does its work in order, so there is nothing for one stream to wait for."""

    wait_stream = wait_event = _nothing

    def __init__(self, backend: Backend) -> None:
        super().__init__(self)
        self._backend, self.synchronize = backend, backend.synchronize

    def query(self) -> bool:
        self.synchronize()
        return True

    def record_event(self, event: Any = None) -> Any:
        event = event or _HostEvent(self._backend)
        event.record()
        return event


class _HostEvent:
    """It waits for the device when it is recorded, and then reads the host's clock."""

    wait = synchronize = _nothing

    def __init__(self, backend: Backend, *_: Any, **__: Any) -> None:
        self._backend, self._seconds = backend, 0.0

    def record(self, stream: Any = None) -> None:
        self._backend.synchronize()
        self._seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end_event: _HostEvent) -> float:
        return 1000 * (end_event._seconds - self._seconds)
