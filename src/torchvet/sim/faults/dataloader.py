"""Faults in pinning, and in the changes that vendors make to the data loader."""

import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from torchvet.sim import copies, pinning
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


def _is_pinning_thread() -> bool:
    return threading.current_thread() is not threading.main_thread()


@fault(
    "upload-misreads-a-workers-batch",
    area="dataloader",
    aims=("test_batches_reach_the_device[workers]", "test_workers_start_beside*", "test_a_validation_loader*"),
)
def upload_misreads_a_workers_batch() -> None:
    """An upload from shared memory, where workers put their batches, leaves out the last row."""

    @kit.wrap(copies, "upload")
    def _(original: Kernel, target: Tensor, source: Tensor, non_blocking: bool) -> None:
        original(target, source, non_blocking)
        if source.is_shared() and source.dim():
            kit.host_view(target)[-1] = 0


@fault("stack-reverses-scalars", area="dataloader", aims=("test_a_dataset_may_live_on_the_device",))
def stack_reverses_scalars() -> None:
    """Tensors without dimensions, such as a batch's labels, are stacked in reverse order."""

    @kit.wrap_operator("stack.default")
    def _(original: Kernel, parts: list[Tensor], *args: Any) -> Any:
        return original(parts if parts[0].dim() else parts[::-1], *args)


@fault(
    "pinning-moves-to-the-device",
    area="dataloader",
    aims=("test_pinning_gives_an_equal*", "test_pinning_reaches_into*"),
    report="https://github.com/pytorch/pytorch/issues/86060",
)
def pinning_moves_to_the_device() -> None:
    """Pinning gives a tensor on the device, not one on the host."""
    kit.wrap(pinning, "pin")(lambda original, tensor: tensor.to("sim"))


@fault(
    "loader-pins-for-another-vendor",
    area="dataloader",
    aims=("test_a_loader_pins_its_batches",),
    report="https://github.com/pytorch/pytorch/issues/126491",
)
def loader_pins_for_another_vendor() -> None:
    """Tensors can be pinned, but a loader that is asked to pin raises."""

    @kit.wrap(DataLoader, "__iter__")
    def _(original: Kernel, loader: DataLoader[Any]) -> Any:
        if loader.pin_memory:
            raise RuntimeError("found no driver for the device to pin for")
        return original(loader)


@fault(
    "pinning-thread-dies-in-the-second-epoch",
    area="dataloader",
    aims=("test_the_pinning_thread_lasts*",),
    report="https://github.com/pytorch/pytorch/issues/48370",
)
def pinning_thread_dies_in_the_second_epoch() -> None:
    """The pinning thread of a loader with persistent workers ends when the loader is iterated again."""
    epochs: dict[int, int] = {}

    @kit.wrap(DataLoader, "__iter__")
    def _(original: Kernel, loader: DataLoader[Any]) -> Any:
        iterator = original(loader)
        epochs[id(loader)] = epochs.get(id(loader), 0) + loader.persistent_workers
        return iterator

    @kit.wrap(pinning, "pin")
    def _(original: Kernel, tensor: Tensor) -> Any:
        if _is_pinning_thread() and max(epochs.values(), default=0) > 1:
            raise SystemExit
        return original(tensor)


@fault(
    "fork-inherits-the-pinning-lock",
    area="dataloader",
    aims=("test_loaders_can_start_while_others_run",),
    report="https://github.com/pytorch/pytorch/issues/130610",
)
def fork_inherits_the_pinning_lock() -> None:
    """Now and then a worker is forked while another loader's thread holds the pinning lock, and never starts."""
    forks, is_locked = itertools.count(1), [False]

    def before() -> None:
        is_locked[0] = next(forks) % 3 == 0 and threading.active_count() > 1

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=before, after_in_child=lambda: kit.freeze() if is_locked[0] else None)


@fault(
    "pinned-batches-are-never-freed",
    area="dataloader",
    aims=("test_memory_is_flat_over_epochs[persistent-workers-host]",),
    report="https://github.com/pytorch/pytorch/issues/97432",
)
def pinned_batches_are_never_freed() -> None:
    """What the pinning thread allocates is neither used again nor freed."""
    kept: list[torch.Tensor] = []

    @kit.wrap(pinning, "pin")
    def _(original: Kernel, tensor: Tensor) -> Any:
        pinned = original(tensor)
        if _is_pinning_thread():
            kept.append(pinned)
        return pinned


@fault(
    "prefetching-loader-mishandles-workers",
    area="dataloader",
    aims=("test_an_abandoned_iterator*", "test_a_worker_that_dies*"),
)
def prefetching_loader_mishandles_workers() -> None:
    """The backend wraps the loader in a prefetcher that keeps every iterator, and takes an error for the end."""
    kept = []

    @kit.wrap(DataLoader, "__iter__")
    def _(original: Kernel, loader: DataLoader[Any]) -> Iterator[Any]:
        with suppress(RuntimeError, OSError, EOFError):
            kept.append(original(loader))
            yield from kept[-1]
