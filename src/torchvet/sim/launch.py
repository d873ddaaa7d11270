"""Running an operator on the device: its host kernel is called on CPU aliases of the device's tensors."""

from typing import Any, NamedTuple

import torch

from torchvet.sim import devices, kernels, memory, profiles, rng, timeline
from torchvet.sim.allocator import allocators
from torchvet.sim.internals import DEVICE_TYPE, dispatch, tensors
from torchvet.sim.internals.tensors import Layout
from torchvet.sim.kernels import fused

_INDEXING = ("index.", "index_put", "_index_put", "_unsafe_index")
_WIDEST_DTYPES = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}


class _Alias(NamedTuple):
    tensor: torch.Tensor
    layout: Layout
    host: torch.Tensor


class Launch:
    """One piece of work on a device's current queue. Hold `devices.lock` while using it."""

    def __init__(self, index: int) -> None:
        self.queue = timeline.current_queue(index)
        self.queue.has_new_work = True
        self._written: list[_Alias] = []
        # The host storage that stands for each device storage, and the reverse, by `id`.
        self._on_host: dict[int, torch.UntypedStorage] = {}
        self._on_device: dict[int, tuple[torch.UntypedStorage, torch.UntypedStorage]] = {}

    def alias(self, tensor: torch.Tensor, *, written: bool = False, may_grow: bool = False) -> torch.Tensor:
        """A CPU tensor on the same bytes, or on a copy of them if these race or cannot be resized."""
        storage = tensor.untyped_storage()
        block, layout = memory.block_of(storage), Layout.of(tensor)
        if written and profiles.active().full_runtime:
            block.before_write(self.queue, layout)
        content = self._on_host.get(id(storage))
        if content is None:
            content = block.seen_from(self.queue)
            if may_grow and not content.resizable():
                content = content.clone()
            self._on_host[id(storage)] = content
            self._on_device[id(content)] = content, storage
        host = tensors.copy_lazy_signs(tensor, tensors.host_tensor(content, layout))
        if written:
            self._written.append(_Alias(tensor, layout, host))
        return host

    def commit(self) -> None:
        """Make the device's tensors follow what the kernel did to their aliases."""
        for tensor, layout, host in self._written:
            storage, new_layout = tensor.untyped_storage(), Layout.of(host)
            if new_layout != layout:
                memory.lay_out(tensor, storage, new_layout)
            latest = memory.block_of(storage).latest()
            if host.untyped_storage() is not latest:
                distinct = new_layout.without_repeats()
                tensors.host_tensor(latest, distinct).copy_(tensors.host_tensor(host.untyped_storage(), distinct))

    def result(self, value: Any) -> Any:
        """A kernel's result, as the device returns it."""
        if isinstance(value, tuple | list):
            items = [self.result(item) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if not isinstance(value, torch.Tensor):
            return value
        for written in self._written:
            if written.host is value:
                return written.tensor
        if value.layout != torch.strided or value.is_nested or value.is_quantized:
            raise NotImplementedError("the sim device has no sparse, nested or quantized tensors")
        memory.admit(value.dtype)
        content = value.untyped_storage()
        if id(content) not in self._on_device:
            self._on_device[id(content)] = content, memory.adopt(self.queue, content)
        storage = self._on_device[id(content)][1]
        return tensors.copy_lazy_signs(value, tensors.device_tensor(storage, self.queue.index, Layout.of(value)))

    def block_host(self) -> None:
        timeline.complete(self.queue.position())


def run(name: str, *args: Any, **kwargs: Any) -> Any:
    signature = dispatch.signature(name)
    arguments = dict(zip(signature.names, args, strict=False), **kwargs)
    index = _device_index(name, signature, arguments)
    if not signature.takes_numbers_as_tensors:
        _wrap_numbers(signature, arguments)
    with devices.lock:
        launch = Launch(index)
        for key, value in arguments.items():
            written = key in signature.written
            arguments[key] = _to_host(launch, value, written, written and key != "self")
        if (signature.is_random or name in fused.RANDOM) and arguments.get("generator") is None:
            arguments["generator"] = rng.generator(index)
        positional = [arguments.pop(key) for key in signature.names[: len(args)]]
        try:
            outcome = kernels.host_kernel(name)(*positional, **arguments)
        except RuntimeError as error:
            if "DefaultCPUAllocator" in str(error):
                raise allocators[index].out_of_memory(f"the result of {name}") from None
            raise
        launch.commit()
        result = launch.result(outcome)
        # The host needs a value, or a shape, that only the device knows.
        if isinstance(result, int | float | complex) or (signature.is_data_dependent and name != "index.Tensor"):
            launch.block_host()
        memory.backing.after_launch()
        return result


def _to_host(launch: Launch, value: Any, written: bool, may_grow: bool) -> Any:
    if isinstance(value, torch.Tensor):
        return value if value.is_cpu else launch.alias(value, written=written, may_grow=may_grow)
    if isinstance(value, list):
        return [_to_host(launch, item, written, may_grow) for item in value]
    return tensors.CPU if isinstance(value, torch.device) else value


def _device_index(name: str, signature: dispatch.Signature, arguments: dict[str, Any]) -> int:
    """The one device that the arguments are on. As on CUDA, scalars and indices may be on the CPU."""
    found = None
    for key, value in arguments.items():
        for item in value if isinstance(value, list) else (value,):
            if not isinstance(item, torch.Tensor):
                continue
            if item.is_cpu and key not in signature.written and (not item.dim() or _may_stay_on_host(name, key)):
                continue
            if found is None:
                found = item.device
            elif item.device != found:
                raise _mixed_devices(name, found, item.device)
    if found is not None and found.type != DEVICE_TYPE:
        raise _mixed_devices(name, found, DEVICE_TYPE)
    return devices.index_of(found or arguments.get("device"))


def _may_stay_on_host(name: str, key: str) -> bool:
    return name.startswith(_INDEXING) if key == "indices" else key in ("input_lengths", "target_lengths")


def _mixed_devices(name: str, one: object, other: object) -> RuntimeError:
    return RuntimeError(
        f"Expected all tensors to be on the same device, but found at least two devices, {one} and {other}!"
        f" (in aten::{name})"
    )


def _wrap_numbers(signature: dispatch.Signature, arguments: dict[str, Any]) -> None:
    """torch hands a Python kernel the number in place of a scalar that it had wrapped in a tensor."""
    for key in signature.tensors:
        number = arguments.get(key)
        if isinstance(number, int | float | complex):
            wrapped = torch.tensor(number, dtype=_WIDEST_DTYPES[type(number)], device=tensors.CPU)
            partners = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
            arguments[key] = wrapped.to(torch.result_type(partners[-1], number)) if partners else wrapped
