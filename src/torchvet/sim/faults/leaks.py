"""Leaks on the host and on the device."""

import itertools
import os
from collections.abc import Callable
from typing import Any

import torch

from torchvet.sim import copies, memory, timeline
from torchvet.sim.allocator import MIB, Allocator
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel
from torchvet.sim.streams import Event

KIB = 2**10


def _leak_at_each_synchronize(take: Callable[[int], object]) -> None:
    """A leak so fast that each check ends early. It is undone by the seeding before a check, or they would add up."""
    lost: list[object] = []

    @kit.wrap(timeline, "complete_device")
    def _(original: Kernel, index: int) -> None:
        lost.append(take(6 * MIB))
        original(index)

    @kit.wrap(kit.device_module(), "manual_seed_all")
    def _(original: Kernel, seed: int) -> None:
        lost.clear()
        original(seed)


def _at_each_backward(action: Callable[[int], object]) -> None:
    passes = itertools.count(1)

    @kit.wrap(torch.autograd, "backward")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> None:
        action(next(passes))
        original(*args, **kwargs)


@fault("synchronize-leaks-on-the-host", area="leaks", aims=("test_*host]", "dataloader::test_memory_is_flat*host]"))
def synchronize_leaks_on_the_host() -> None:
    """Each synchronize loses a command buffer of 6 MiB on the host."""
    _leak_at_each_synchronize(lambda nbytes: b"\xff" * nbytes)


@fault(
    "synchronize-leaks-on-the-device",
    area="leaks",
    aims=("test_*device]", "dataloader::test_memory_is_flat*device]"),
)
def synchronize_leaks_on_the_device() -> None:
    """Each synchronize loses a command buffer of 6 MiB on the device."""
    _leak_at_each_synchronize(lambda nbytes: memory.new_storage(None, nbytes))


@fault("backward-leaks-4-kb-on-the-device", area="leaks", aims=("test_emptying_the_cache_does_not_leak[device]",))
def backward_leaks_on_the_device() -> None:
    """Each backward pass loses 4 KiB on the device."""
    _at_each_backward(lambda _: kit.leak_device_memory(4 * KIB))


@fault(
    "backward-leaks-in-lumps-on-the-host",
    area="leaks",
    aims=("test_emptying_the_cache_does_not_leak[host]",),
    report="https://github.com/intel/intel-extension-for-pytorch/issues/615",
)
def backward_leaks_in_lumps_on_the_host() -> None:
    """Training loses 64 KiB a step on the host, in one lump at every 80th step."""
    _at_each_backward(lambda number: kit.leak_host_memory(0 if number % 80 else 80 * 64 * KIB))


@fault(
    "empty-cache-leaks-behind-the-counter",
    area="leaks",
    aims=("test_emptying_the_cache_does_not_leak[device]",),
    report="https://github.com/intel/torch-xpu-ops/issues/1745",
)
def empty_cache_leaks_behind_the_counter() -> None:
    """Each emptying of the cache loses 4 KiB on the device, which only the driver's figures show."""

    @kit.wrap(Allocator, "empty_cache")
    def _(original: Kernel, owner: Allocator) -> None:
        owner.unmanaged += 4 * KIB
        original(owner)


@fault(
    "graph-cache-has-no-bound",
    area="leaks",
    aims=("test_what_is_kept_for_each_novelty_is_bounded[shape-host]",),
    report="https://github.com/pytorch/pytorch/issues/132596",
)
def graph_cache_has_no_bound() -> None:
    """A matrix product keeps 64 KiB on the host for each shape that it has ever seen."""
    graphs: dict[object, bytes] = {}

    @kit.wrap_kernel("mm.default", "addmm.default")
    def _(original: Kernel, *matrices: torch.Tensor, **kwargs: Any) -> Any:
        graphs.setdefault(tuple(matrix.shape for matrix in matrices), b"\xff" * 64 * KIB)
        return original(*matrices, **kwargs)


@fault(
    "uploaded-weights-stay-on-the-host",
    area="leaks",
    aims=("test_moving_models_does_not_leak[host]",),
    report="https://github.com/pytorch/xla/issues/3545",
)
def uploaded_weights_stay_on_the_host() -> None:
    """The host's copy of a parameter is kept for good once the parameter has moved to the device."""
    kept = []

    @kit.wrap(copies, "upload")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
        if source.requires_grad:
            kept.append(source.untyped_storage())
        original(target, source, non_blocking)


@fault("events-leak-a-handle", area="leaks", aims=("test_streams_and_events_do_not_leak[host]",))
def events_leak_a_handle() -> None:
    """Each event opens a handle of the system's, and never closes it."""

    @kit.wrap(Event, "__init__")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> None:
        os.open(os.devnull, os.O_RDONLY)
        original(*args, **kwargs)


@fault(
    "max-pool-backward-leaks",
    area="leaks",
    aims=("test_no_layer_leaks[pooling-device]",),
    report="https://github.com/pytorch/pytorch/issues/125217",
)
def max_pool_backward_leaks() -> None:
    """The backward pass of 2-D max pooling loses a buffer of its result's size, which only the driver sees."""

    @kit.wrap_kernel("max_pool2d_with_indices_backward.default")
    def _(original: Kernel, *args: Any) -> Any:
        gradient = original(*args)
        kit.leak_device_memory(gradient.nbytes, counted=False)
        return gradient


@fault("group-norm-keeps-its-input-on-the-host", area="leaks", aims=("test_no_layer_leaks[normalization-host]",))
def group_norm_keeps_its_input_on_the_host() -> None:
    """Group normalization leaves a copy of its input on the host."""

    @kit.wrap_kernel("native_group_norm.default")
    def _(original: Kernel, inputs: torch.Tensor, *args: Any) -> Any:
        kit.leak_host_memory(inputs.nbytes)
        return original(inputs, *args)
