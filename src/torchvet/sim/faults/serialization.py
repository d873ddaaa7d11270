"""Faults in saving, loading and copying."""

from typing import Any

import torch

from torchvet.sim import devices
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "no-loading-onto-the-device",
    area="serialization",
    report="https://github.com/microsoft/DirectML/issues/466",
    aims=("test_map_location_brings_tensors_to_the_device", "test_saved_tensor_returns_to_its_device"),
)
def no_loading_onto_the_device() -> None:
    """`torch.load` leaves on the CPU what should go to the device."""
    torch.serialization.register_package(
        0, lambda storage: None, lambda storage, place: storage if place.startswith(DEVICE_TYPE) else None
    )


@fault(
    "checkpoint-is-tied-to-the-device",
    area="serialization",
    report="https://github.com/Lightning-AI/pytorch-lightning/issues/17618",
    aims=(
        *("test_checkpoint_opens_without_the_backend", "test_map_location_brings_tensors_to_the_cpu"),
        "test_tensors_saved_together_still_share_memory",
    ),
)
def checkpoint_is_tied_to_the_device() -> None:
    """A tensor is saved as a CPU copy and a call that moves it to the device, whatever `map_location` says."""
    torch.serialization.add_safe_globals([_move_back])

    @kit.wrap(torch.Tensor, "__reduce_ex__")
    def _(original: Kernel, tensor: torch.Tensor, protocol: int) -> Any:
        return original(tensor, protocol) if tensor.is_cpu else (_move_back, (tensor.cpu(), tensor.device.index))


def _move_back(tensor: torch.Tensor, index: int) -> torch.Tensor:
    return tensor.to(devices.at(index))


@fault(
    "deepcopy-has-no-storage-type",
    area="serialization",
    report="https://github.com/intel/intel-extension-for-pytorch/pull/51",
    aims=("test_duplicate_*[deepcopy]", "test_deep_copy_of_a_model_is_independent"),
)
def deepcopy_has_no_storage_type() -> None:
    """Deep-copying a device tensor raises."""

    @kit.wrap(torch.UntypedStorage, "__deepcopy__")
    def _(original: Kernel, storage: torch.UntypedStorage, memo: Any) -> Any:
        if storage.device.type == DEVICE_TYPE:
            raise RuntimeError(f"no storage type is registered for {DEVICE_TYPE}")
        return original(storage, memo)


@fault(
    "saving-loses-data",
    area="serialization",
    aims=(
        *("test_saved_views_keep_their_values", "test_every_dtype_survives_saving", "test_large_checkpoint_*"),
        *("test_duplicate_*[pickle]", "test_training_resumes_from_a_checkpoint"),
    ),
)
def saving_loses_data() -> None:
    """A tensor is saved from the start of its storage, whatever its offset, and floats go by way of float16."""

    @kit.wrap(torch.Tensor, "__reduce_ex__")
    def _(original: Kernel, tensor: torch.Tensor, protocol: int) -> Any:
        if not tensor.is_cpu:
            tensor = tensor.as_strided(tensor.shape, tensor.stride(), 0)
            tensor = tensor.half().to(tensor.dtype) if tensor.is_floating_point() else tensor
        return original(tensor, protocol)


@fault(
    "stale-host-mirror",
    area="serialization",
    aims=("test_saving_again_writes_the_new_values", "test_state_dict_loads_across_devices"),
)
def stale_host_mirror() -> None:
    """Saving writes the host copy made at the first save, and `load_state_dict` fills only such copies of buffers."""

    @kit.wrap(torch.UntypedStorage, "cpu")
    def _(original: Kernel, storage: torch.UntypedStorage) -> Any:
        return storage if storage.device.type == "cpu" else vars(storage).setdefault("mirror", original(storage))

    @kit.wrap(torch.nn.Module, "load_state_dict")
    def _(original: Kernel, module: torch.nn.Module, state: Any, **options: Any) -> Any:
        on_device = {name: buffer for name, buffer in module.named_buffers() if not buffer.is_cpu}
        return original(module, {**state, **on_device}, **options)
