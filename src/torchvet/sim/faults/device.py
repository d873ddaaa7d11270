"""Faults in naming and selecting devices, in threads and processes, and in the handling of errors."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from torchvet.sim import copies, devices, launch
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "driver-figures-misread",
    area="device",
    aims=("test_adapter_describes_its_devices", "test_every_counted_device_computes"),
)
def driver_figures_misread() -> None:
    """Total memory is given in MiB, and the device count includes one that cannot be opened."""
    kit.disable(kit.device_module(), "device_count", result=devices.COUNT + 1)

    @kit.wrap(kit.device_module(), "get_device_properties")
    def _(original: Kernel, device: Any = None) -> Any:
        properties = original(device)
        return replace(properties, total_memory=properties.total_memory >> 20)


@fault(
    "eye-comes-back-blank",
    area="device",
    report="https://github.com/microsoft/DirectML/issues/431",
    aims=("test_factories_fill_tensors_on_the_device",),
)
def eye_comes_back_blank() -> None:
    """`torch.eye` on the device never writes its diagonal."""
    kit.wrap_kernel("eye.m_out")(lambda original, *args, out: out.zero_())


@fault(
    "device-argument-mishandled",
    area="device",
    aims=("test_device_can_be_named_by_a_string", "test_moving_to_the_same_device_does_not_copy"),
)
def device_argument_mishandled() -> None:
    """A patched `Tensor.to` always copies, and leaves the tensor on the CPU if the device is given as a string."""

    @kit.wrap(torch.Tensor, "to")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], str):
            return tensor
        moved = original(tensor, *args, **kwargs)
        return moved.clone() if moved is tensor and not tensor.is_cpu else moved


@fault("patched-factory-ignores-default-device", area="device", aims=("test_default_device_context_*",))
def patched_factory_ignores_default_device() -> None:
    """A patched `torch.tensor` takes a missing device to mean the CPU, even inside `with torch.device(...)`."""
    kit.wrap(torch, "tensor")(lambda original, *args, **kwargs: original(*args, **{"device": "cpu", **kwargs}))


@fault(
    "device-index-wraps-round",
    area="device",
    aims=("test_index_past_the_last_device_is_refused", "test_selecting_an_absent_device_is_refused"),
)
def device_index_wraps_round() -> None:
    """An index past the last device silently stands for an earlier one."""

    @kit.wrap(devices, "index_of")
    def _(original: Kernel, device: Any) -> Any:
        index = device.index if isinstance(device, torch.device) else device
        return original(index % devices.COUNT if isinstance(index, int) else device)


@fault("allocation-ignores-current-device", area="device", aims=("test_unindexed_device_is_the_current_one",))
def allocation_ignores_current_device() -> None:
    """A tensor asked for without an index goes to device 0, whichever is current."""

    @kit.wrap_operator("empty.memory_format")
    def _(original: Kernel, *args: Any, device: torch.device, **options: Any) -> Any:
        return original(*args, device=devices.at(device.index or 0), **options)


@fault("device-context-restores-badly", area="device", aims=("test_device_context*",))
def device_context_restores_badly() -> None:
    """A device context returns to device 0 instead of the one before it, and after an error not at all."""

    @contextmanager
    def device(index: int) -> Iterator[None]:
        devices.select(index)
        yield
        devices.select(0)

    kit.device_module().device = device


@fault(
    "current-device-is-unguarded",
    area="device",
    aims=("test_work_elsewhere_keeps_the_current_device", "test_current_device_belongs_to_its_thread"),
)
def current_device_is_unguarded() -> None:
    """One current device serves all threads, and a matrix product leaves its own device selected."""
    shared = SimpleNamespace(index=0)
    kit.wrap(devices, "current_index")(lambda original: shared.index)
    kit.wrap(devices, "select")(lambda original, device: setattr(shared, "index", devices.index_of(device)))

    @kit.wrap_operator("mm.default")
    def _(original: Kernel, left: torch.Tensor, right: torch.Tensor) -> Any:
        devices.select(left.device)
        return original(left, right)


@fault("no-context-in-new-threads", area="device", aims=("test_tensors_pass_between_threads",))
def no_context_in_new_threads() -> None:
    """Kernels can be launched only from the thread that opened the device."""
    owner = threading.get_ident()

    @kit.wrap(launch.Launch, "commit")
    def _(original: Kernel, work: launch.Launch) -> None:
        if threading.get_ident() != owner:
            raise RuntimeError("invalid device context")
        original(work)


@fault("staging-buffer-shared-by-threads", area="device", aims=("test_threads_compute_side_by_side",))
def staging_buffer_shared_by_threads() -> None:
    """Uploads pass through a staging buffer that has no lock, so threads get each other's data."""
    staging = {}

    @kit.wrap(copies, "copy")
    def _(original: Kernel, target: torch.Tensor, source: Any, *args: Any) -> Any:
        if isinstance(source, torch.Tensor) and source.is_cpu:
            staging[source.shape] = source
            time.sleep(0.001)
            source = staging[source.shape]
        return original(target, source, *args)


@fault("first-process-locks-the-device", area="device", aims=("test_spawned_process_shares_the_device",))
def first_process_locks_the_device() -> None:
    """Only the first process to open the device can multiply matrices on it."""
    owner = os.environ.setdefault("TORCHVET_SIM_OWNER", str(os.getpid()))

    @kit.wrap_kernel("mm")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        if owner != str(os.getpid()):
            raise RuntimeError("the device is busy or unavailable")
        return original(*args, **kwargs)


@fault("forked-child-hangs", area="device", aims=("test_forked_child_works_or_refuses",))
def forked_child_hangs() -> None:
    """A forked child that uses the device waits for a driver thread that it does not have."""

    @kit.wrap(devices, "refuse_if_forked")
    def _(original: Kernel) -> None:
        if devices.is_forked():
            kit.freeze()


@fault(
    "bounds-go-unchecked",
    area="device",
    aims=("test_out_of_range_index_is_an_error", "test_mismatched_shapes_raise_and_do_no_harm"),
)
def bounds_go_unchecked() -> None:
    """`gather` clamps indices that are out of range, and a product uses the shorter of two inner dimensions."""

    @kit.wrap_kernel("gather.default")
    def _(original: Kernel, tensor: torch.Tensor, dim: int, index: torch.Tensor, **options: Any) -> Any:
        return original(tensor, dim, index.clamp(max=tensor.shape[dim] - 1), **options)

    kit.wrap_kernel("mm.default")(lambda original, x, y: original(x[:, : len(y)], y[: x.shape[1]]))


@fault("backward-swallows-errors", area="device", aims=("test_error_in_backward_reaches_the_caller",))
def backward_swallows_errors() -> None:
    """An exception on the device's autograd thread ends the backward pass without reaching the caller."""

    @kit.wrap(torch.autograd, "backward")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> None:
        with suppress(Exception):
            original(*args, **kwargs)


@fault("releasing-the-cache-aborts", area="device", aims=("test_features_are_safe_to_try",))
def releasing_the_cache_aborts() -> None:
    """`empty_cache` ends the process."""
    kit.wrap(torch.sim, "empty_cache")(lambda *args: os.abort())  # type: ignore[attr-defined]


@fault("cpu-backward-aborts", area="device", aims=("test_the_cpu_works_beside_the_backend",))
def cpu_backward_aborts() -> None:
    """Once the backend is loaded, a backward pass that starts on the CPU ends the process."""

    @kit.wrap(torch.autograd, "backward", "grad")
    def _(original: Kernel, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        if all(output.is_cpu for output in tree_leaves(outputs)):
            os.abort()
        return original(outputs, *args, **kwargs)


@fault("global-mode-takes-cpu-calls", area="device", aims=("test_the_cpu_works_beside_the_backend",))
def global_mode_takes_cpu_calls() -> None:
    """A function mode that is never left puts `randperm` on the device, and refuses `tanh` on the CPU."""

    class Mode(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if func is torch.tanh and args[0].is_cpu:
                raise NotImplementedError("tanh has no lowering")
            result = func(*args, **(kwargs or {}))
            return result.to(devices.at(0)) if func is torch.randperm else result

    Mode().__enter__()  # type: ignore[no-untyped-call]
