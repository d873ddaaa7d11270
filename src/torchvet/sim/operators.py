"""What the dispatcher calls for each operator. A device kernel takes and returns device tensors."""

from functools import partial
from typing import Any

import torch

from torchvet.sim import copies, devices, launch, memory, pinning, profiles
from torchvet.sim.internals import dispatch, tensors
from torchvet.sim.internals.dispatch import Kernel
from torchvet.sim.internals.tensors import Layout
from torchvet.sim.kernels import fused

_METADATA_ONLY = ("as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex", "is_set_to")
# torch builds these from other operators, but from ones that it leaves to each backend, or slowly.
_RUN_WHOLE = ("convolution", "convolution_backward", "native_group_norm", "clone")

device_kernels: dict[str, Kernel] = {}


def set_device_kernel(name: str, kernel: Kernel) -> None:
    def call(*args: Any, **kwargs: Any) -> Any:
        return device_kernels[name](*args, **kwargs)

    if name not in device_kernels:
        dispatch.register(name, dispatch.DEVICE, call)
    device_kernels[name] = kernel


def _empty(name: str, *args: Any, device: Any = None, pin_memory: bool | None = None, **options: Any) -> Any:
    if pin_memory:
        raise RuntimeError("Only dense CPU tensors can be pinned")
    # The meta device checks the arguments and works out the strides.
    blueprint = dispatch.operator(name)(*args, device=tensors.META, **options)
    return memory.empty(devices.index_of(device), Layout.of(blueprint))


def _resize(tensor: torch.Tensor, size: list[int], *, memory_format: Any = None) -> torch.Tensor:
    if tuple(size) != tensor.shape or memory_format is not None:
        stride = torch.empty(size, device=tensors.META, memory_format=memory_format).stride()
        memory.lay_out(tensor, tensor.untyped_storage(), Layout.of(tensor)._replace(size=tuple(size), stride=stride))
    return tensor


def _set_region(
    tensor: torch.Tensor, storage: torch.UntypedStorage, offset: int, size: list[int], stride: Any = ()
) -> torch.Tensor:
    stride = stride or torch.empty(size, device=tensors.META).stride()
    if storage.device != tensor.device:
        raise RuntimeError(f"Attempted to set the storage of a tensor on {tensor.device} to one on {storage.device}")
    memory.lay_out(tensor, storage, Layout(tensor.dtype, offset, tuple(size), tuple(stride)))
    return tensor


def _set_storage(tensor: torch.Tensor, storage: torch.UntypedStorage) -> torch.Tensor:
    return _set_region(tensor, storage, 0, [storage.nbytes() // tensor.itemsize])


def _set_tensor(tensor: torch.Tensor, source: torch.Tensor) -> torch.Tensor:
    _, offset, size, stride = Layout.of(source)
    return _set_region(tensor, source.untyped_storage(), offset, list(size), stride)


def _can_share_data(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether `tensor.data = other` is allowed, without which `Module.to` replaces its parameters."""
    return all(one.layout == torch.strided and not one.is_meta for one in (tensor, other))


def install() -> None:
    special: dict[str, Kernel] = {
        **{name: dispatch.metadata_kernel(name) for name in _METADATA_ONLY},
        "empty.memory_format": partial(_empty, "empty.memory_format"),
        "empty_strided": partial(_empty, "empty_strided"),
        "resize_": _resize,
        "set_": lambda tensor: _set_storage(tensor, memory.new_storage(tensor.device, 0)),
        "set_.source_Storage": _set_storage,
        "set_.source_Storage_storage_offset": _set_region,
        "set_.source_Tensor": _set_tensor,
        # Looked up at each call, so that replacing them in their module has an effect.
        "copy_": lambda *args, **kwargs: copies.copy(*args, **kwargs),
        "_copy_from": lambda source, target, non_blocking=False: copies.copy(target, source, non_blocking),
        "_to_copy": lambda *args, **kwargs: copies.to_copy(*args, **kwargs),
        "_has_compatible_shallow_copy_type": _can_share_data,
    }
    for name in {*dispatch.cpu_operators(), *_RUN_WHOLE, *fused.KERNELS, *special}:
        set_device_kernel(name, special.get(name) or partial(launch.run, name))
    dispatch.pass_through(dispatch.AUTOGRAD, "_has_compatible_shallow_copy_type")
    # Resolving a lazy sign is itself a copy, and would recurse.
    dispatch.pass_through("Conjugate", "_copy_from")
    dispatch.pass_through("Negative", "_copy_from")
    if profiles.active().full_runtime:
        dispatch.register("_pin_memory", "CPU", lambda tensor, device=None: pinning.pin(tensor))
        dispatch.register("is_pinned", "CPU", lambda tensor, device=None: pinning.is_pinned(tensor))
