"""Copies within a device, between devices, and to and from the host. All use the host kernel of `copy_`."""

from typing import Any

import torch

from torchvet.sim import devices, kernels, launch, memory, pinning, profiles, timeline
from torchvet.sim.internals import dispatch, tensors
from torchvet.sim.internals.tensors import Layout
from torchvet.sim.launch import Launch


def copy(target: torch.Tensor, source: torch.Tensor | complex, non_blocking: bool = False) -> torch.Tensor:
    devices.refuse_if_forked()
    if not isinstance(source, torch.Tensor):
        return target.fill_(source)
    non_blocking = non_blocking and profiles.active().full_runtime
    with devices.lock:
        if source.is_cpu:
            upload(target, source, non_blocking)
        elif target.is_cpu:
            download(target, source, non_blocking)
        elif target.device != source.device:
            between_devices(target, source)
        else:
            launch.run("copy_", target, source)
        memory.backing.after_launch()
    return target


def upload(target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
    """The source is read before this returns, so the caller may always reuse it."""
    work = Launch(target.device.index)
    timeline.deliver_downloads_before(work.queue)
    kernels.host_kernel("copy_")(work.alias(target, written=True), source)
    work.commit()
    if not non_blocking:
        work.block_host()


def download(target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
    work = Launch(source.device.index)
    if not non_blocking:
        values = work.alias(source)
        work.block_host()  # first, or an earlier download to the same place would arrive on top of this one
        kernels.host_kernel("copy_")(target, values)
        return
    in_flight = torch.empty_like(target)
    kernels.host_kernel("copy_")(in_flight, work.alias(source))
    tensors.copy_lazy_signs(target, in_flight)
    # Not the tensor itself: a late write to that would be refused, or noticed, by autograd.
    storage, layout = target.untyped_storage(), Layout.of(target)

    def deliver() -> None:
        with dispatch.plain_torch():
            tensors.host_tensor(storage, layout).copy_(in_flight)

    timeline.start_download(work.queue, deliver)


def between_devices(target: torch.Tensor, source: torch.Tensor) -> None:
    """As on CUDA, the copy waits for the current streams of both devices, and both wait for it."""
    sender, receiver = timeline.current_queue(source.device.index), timeline.current_queue(target.device.index)
    receiver.wait(sender.position())
    work = Launch(receiver.index)
    kernels.host_kernel("copy_")(work.alias(target, written=True), work.alias(source))
    work.commit()
    sender.wait(receiver.position())


def to_copy(source: torch.Tensor, *, non_blocking: bool = False, **options: Any) -> torch.Tensor:
    """`Tensor.to`. torch's own kernel would ask the missing C++ allocator for pinned memory."""
    if source.layout != torch.strided:
        raise NotImplementedError("the sim device has no sparse tensors")
    options.pop("pin_memory", None)
    target = torch.empty_like(source, **options)
    if non_blocking and target.is_cpu and profiles.active().full_runtime:
        memory.fill_with_garbage(pinning.mark(target).untyped_storage())
    return target.copy_(source, non_blocking)
