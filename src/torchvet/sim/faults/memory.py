"""Faults in the allocator and its counters."""

import weakref
from typing import Any

import torch

from torchvet.sim import allocator, memory
from torchvet.sim.allocator import CAPACITY, MIB, Allocator
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "allocated-counts-the-cache",
    area="memory",
    aims=("test_allocated_follows*", "test_views_share*", "test_resizing*"),
)
def allocated_counts_the_cache() -> None:
    """The count of allocated bytes is really that of reserved ones."""
    module = kit.device_module()
    module.memory_allocated = module.memory_reserved


@fault(
    "counters-stay-at-zero",
    area="memory",
    aims=("test_allocated_follows*", "test_held_memory_covers*"),
    report="https://github.com/microsoft/DirectML/issues/444",
)
def counters_stay_at_zero() -> None:
    """The counts of allocated and reserved bytes are stubs that say 0."""
    kit.disable(kit.device_module(), "memory_allocated", "memory_reserved", result=0)


@fault("backward-keeps-the-activations", area="memory", aims=("test_activations_are_kept_only*",))
def backward_keeps_the_activations() -> None:
    """What was saved for the backward pass lives as long as the loss does."""

    @kit.wrap(torch.autograd, "backward")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> None:
        kwargs.pop("retain_graph", None)
        original(args[0], args[1] if args[1:] else kwargs.pop("grad_tensors", None), True, *args[3:], **kwargs)


@fault("no-op-reset-peak", area="memory", aims=("test_the_peak_remembers*",))
def no_op_reset_peak() -> None:
    """Resetting the peak does nothing."""
    kit.disable(Allocator, "reset_peaks")


@fault(
    "free-memory-never-moves",
    area="memory",
    aims=("test_free_memory_falls*",),
    report="https://github.com/pytorch/pytorch/issues/161381",
)
def free_memory_never_moves() -> None:
    """All of the device is reported as free, whatever is allocated."""
    kit.disable(kit.device_module(), "mem_get_info", result=(CAPACITY, CAPACITY))


@fault("tensors-wait-for-the-collector", area="memory", aims=("test_memory_comes_back_without*",))
def tensors_wait_for_the_collector() -> None:
    """A reference cycle keeps each block until Python's garbage collector runs."""

    @kit.wrap(memory.Block, "__init__")
    def _(original: Kernel, block: Any, *args: Any) -> None:
        original(block, *args)
        block.owner = block


@fault(
    "huge-workspace",
    area="memory",
    aims=("test_a_small_model_trains*",),
    report="https://github.com/microsoft/DirectML/issues/355",
)
def huge_workspace() -> None:
    """Each linear layer takes a workspace of 600 MiB for a moment, whatever its size."""

    @kit.wrap_operator("addmm")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        memory.new_storage(None, 600 * MIB)
        return original(*args, **kwargs)


@fault(
    "freed-blocks-are-never-reused",
    area="memory",
    aims=("test_freed_memory_is_used_again", "test_emptying_the_cache_gives*", "test_the_cache_is_given_up*"),
)
def freed_blocks_are_never_reused() -> None:
    """A freed block of 512 KiB to 16 MiB leaves the count, but is neither used again nor released."""

    @kit.wrap(allocator._Pool, "give_back")
    def _(original: Kernel, pool: object, start: int, size: int) -> None:
        if size < MIB // 2 or size > 16 * MIB:
            original(pool, start, size)


@fault(
    "video-memory-is-never-given-back",
    area="memory",
    aims=("test_more_than_the_device_holds*",),
    profile="dml",
    report="https://github.com/microsoft/DirectML/issues/412",
)
def video_memory_is_never_given_back() -> None:
    """On a device without counters, large blocks stay taken until the process ends."""

    @kit.wrap(Allocator, "free")
    def _(original: Kernel, owner: Allocator, address: int, nbytes: int) -> None:
        if nbytes <= MIB:
            original(owner, address, nbytes)


@fault("empty-cache-unmaps-live-blocks", area="memory", aims=("*_spares_live_tensors", "test_any_sequence_of_alloc*"))
def empty_cache_unmaps_live_blocks() -> None:
    """Emptying the cache also releases the small blocks that are in use, which lose their contents."""
    blocks = _live_blocks()

    @kit.wrap(Allocator, "empty_cache")
    def _(original: Kernel, owner: Allocator) -> None:
        original(owner)
        for block in list(blocks):
            if block.nbytes <= allocator.SMALL:
                block.content = None


@fault("large-zeros-trust-the-allocator", area="memory", aims=("test_reused_memory_does_not_show*",))
def large_zeros_trust_the_allocator() -> None:
    """Zeroing is left out above 1 MiB, as if such a block always came fresh from the driver."""

    @kit.wrap_kernel("zero_")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        return tensor if tensor.nbytes > MIB else original(tensor)


@fault(
    "large-blocks-are-refused",
    area="memory",
    aims=("test_one_tensor_can_take*",),
    report="https://github.com/intel/intel-extension-for-pytorch/issues/846",
)
def large_blocks_are_refused() -> None:
    """A block of over a quarter of the device is refused, though the device is empty."""

    @kit.wrap(Allocator, "allocate")
    def _(original: Kernel, owner: Allocator, nbytes: int) -> Any:
        if nbytes > CAPACITY // 4:
            raise owner.out_of_memory(f"{nbytes} bytes")
        return original(owner, nbytes)


@fault(
    "running-out-loses-the-device",
    area="memory",
    aims=("test_running_out_raises*", "test_training_goes_on*", "test_the_cap_can_be_lifted"),
)
def running_out_loses_the_device() -> None:
    """Running out of memory raises an unknown error, and so does every allocation after it."""
    errors: list[str] = []

    @kit.wrap(Allocator, "allocate")
    def _(original: Kernel, owner: Allocator, nbytes: int) -> Any:
        if not errors:
            try:
                return original(owner, nbytes)
            except torch.OutOfMemoryError:
                errors.append("native call failed with status -5")
        raise RuntimeError(errors[0])


@fault("sizes-are-cut-to-32-bits", area="memory", aims=("test_an_impossible_request*",))
def sizes_are_cut_to_32_bits() -> None:
    """The allocator keeps only the low 32 bits of a size, so it grants an impossible request."""

    @kit.wrap(Allocator, "allocate")
    def _(original: Kernel, owner: Allocator, nbytes: int) -> Any:
        return original(owner, nbytes % 2**32 or 1)

    @kit.wrap_operator("_local_scalar_dense")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        return 0.0 if tensor.untyped_storage().nbytes() > 2**32 else original(tensor)


@fault("running-out-drops-queued-work", area="memory", aims=("test_an_impossible_request*",))
def running_out_drops_queued_work() -> None:
    """When an allocation fails, the results that the host has not waited for are lost."""
    blocks = _live_blocks()

    @kit.wrap(Allocator, "out_of_memory")
    def _(original: Kernel, *args: Any) -> Any:
        for block in list(blocks):
            if block.pending:
                block.content = None
        return original(*args)


@fault("full-device-evicts-without-saving", area="memory", aims=("test_a_full_device*",), profile="dml")
def full_device_evicts_without_saving() -> None:
    """A device that is nearly full pages its large blocks out, and their contents are lost."""
    blocks = _live_blocks()

    @kit.wrap(Allocator, "allocate")
    def _(original: Kernel, owner: Allocator, nbytes: int) -> Any:
        if nbytes > MIB and owner.allocated() > CAPACITY * 0.9:
            max(blocks, key=lambda block: block.nbytes).content = None
        return original(owner, nbytes)


@fault("full-device-stays-full", area="memory", aims=("test_a_device_that_was_full*",), profile="dml")
def full_device_stays_full() -> None:
    """Once the device has run out of memory, its large blocks are never given back."""
    errors: list[object] = []

    @kit.wrap(Allocator, "out_of_memory")
    def _(original: Kernel, *args: Any) -> Any:
        errors.append(args)
        return original(*args)

    @kit.wrap(Allocator, "free")
    def _(original: Kernel, owner: Allocator, address: int, nbytes: int) -> None:
        if not errors or nbytes <= 16 * MIB:
            original(owner, address, nbytes)


def _live_blocks() -> weakref.WeakSet[memory.Block]:
    """Holds each block that is made from now on, while it lives."""
    blocks: weakref.WeakSet[memory.Block] = weakref.WeakSet()

    @kit.wrap(memory.Block, "__init__")
    def _(original: Kernel, block: memory.Block, *args: Any) -> None:
        original(block, *args)
        blocks.add(block)

    return blocks
