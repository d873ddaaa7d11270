"""Faults that take two devices to show."""

from typing import Any

import torch

from torchvet.sim import copies, devices, kernels, launch, memory, rng
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "peer-copy-to-a-lower-index-is-blank",
    area="multidevice",
    aims=("test_copies_between_every_pair_are_right", "test_model_split_*", "test_module_moves_*"),
)
def peer_copy_to_a_lower_index_is_blank() -> None:
    """Peer access works one way only: a copy to a device with a lower index delivers zeros."""

    @kit.wrap(copies, "between_devices")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor) -> None:
        original(target, torch.zeros_like(source) if target.device.index < source.device.index else source)


@fault(
    "peer-copy-is-a-bare-transfer",
    area="multidevice",
    aims=("test_copy_is_ordered_with_*", "test_copies_between_devices_honour_*"),
)
def peer_copy_is_a_bare_transfer() -> None:
    """A copy between devices neither waits for the source's queued work, nor honours the source's offset."""

    @kit.wrap(copies, "between_devices")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor) -> None:
        work = launch.Launch(target.device.index)
        values = work.alias(source).as_strided(source.shape, source.stride(), 0)
        kernels.host_kernel("copy_")(work.alias(target, written=True), values)
        work.commit()


@fault(
    "integer-destination-means-cuda",
    area="multidevice",
    report="https://github.com/Ascend/pytorch/issues/16",
    aims=("test_integer_names_a_device_of_the_backend",),
)
def integer_destination_means_cuda() -> None:
    """`Tensor.to` with a bare integer asks for a CUDA device."""

    @kit.wrap(torch.Tensor, "to")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is int:
            raise AssertionError("Torch not compiled with CUDA enabled")
        return original(tensor, *args, **kwargs)


@fault(
    "integer-destination-narrows-int64",
    area="multidevice",
    report="https://github.com/huggingface/accelerate/pull/2887",
    aims=("test_integer_names_a_device_of_the_backend",),
)
def integer_destination_narrows_int64() -> None:
    """An int64 tensor that is moved by a bare integer arrives as int32."""

    @kit.wrap(torch.Tensor, "to")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        moved = original(tensor, *args, **kwargs)
        return moved.int() if args and type(args[0]) is int and tensor.dtype == torch.int64 else moved


@fault(
    "missing-device-guards",
    area="multidevice",
    aims=(
        *("test_operators_run_on_their_tensors_device", "test_checkpoint_remembers_and_remaps_devices"),
        *("test_each_device_has_its_own_random_state", "test_seeding_reaches_every_device"),
    ),
)
def missing_device_guards() -> None:
    """`cat`, loading, seeding and the RNG state act on the current device, whichever was meant."""
    module = kit.device_module()
    kit.wrap_operator("cat.default")(lambda original, *args: original(*args).to(devices.at(devices.current_index())))
    kit.wrap(torch.UntypedStorage, "to")(lambda original, storage, device: original(storage, device=devices.at(0)))
    kit.wrap(module, "manual_seed_all")(lambda original, seed: rng.manual_seed(seed))
    kit.wrap(module, "set_rng_state")(lambda original, state, device=None: original(state))


@fault("mixed-devices-are-accepted", area="multidevice", aims=("test_mixing_devices_is_an_error",))
def mixed_devices_are_accepted() -> None:
    """A matrix product silently fetches an operand from another device, or from the host."""
    kit.wrap_operator("mm.default")(lambda original, x, y: original(x, y.to(x.device)))


@fault("all-memory-booked-to-device-0", area="multidevice", aims=("test_memory_is_booked_to_its_own_device",))
def all_memory_booked_to_device_0() -> None:
    """Every block is taken from the first device's allocator."""

    @kit.wrap(memory.Block, "__init__")
    def _(original: Kernel, block: memory.Block, index: int, nbytes: int) -> None:
        original(block, 0, nbytes)
        block.index = index


@fault("one-kernel-takes-the-current-device", area="multidevice", aims=("test_what_is_right_on_one_device_*",))
def one_kernel_takes_the_current_device() -> None:
    """Group normalisation of a tensor on another device than the current one gives zeros."""

    @kit.wrap_operator("native_group_norm.default")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any) -> Any:
        result, *statistics = original(tensor, *args)
        return result if tensor.device.index == devices.current_index() else result.zero_(), *statistics
