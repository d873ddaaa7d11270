"""Faults in the entry points that libraries call: constructors, conversions, storages, generators and the runtime."""

from typing import Any

import torch
from torch import Tensor, nn

from torchvet.sim import rng, streams
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import Kernel


def _is_ours(value: object) -> bool:
    return isinstance(value, Tensor) and value.device.type == DEVICE_TYPE


def _names_ours(device: Any) -> bool:
    return device is not None and torch.device(device).type == DEVICE_TYPE


# Constructors


@fault(
    "legacy-new-raises",
    area="api",
    aims=("test_legacy_new*",),
    report="https://github.com/microsoft/DirectML/issues/400",
)
def legacy_new_raises() -> None:
    """`Tensor.new` does not know the device's dispatch key."""

    @kit.wrap(Tensor, "new")
    def _(original: Kernel, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if _is_ours(tensor):
            raise RuntimeError("new(): expected key in DispatchKeySet(CPU, CUDA, Meta) but got: PrivateUse1")
        return original(tensor, *args, **kwargs)


@fault("new-tensor-lands-on-the-cpu", area="api", aims=("test_new_methods*", "test_tensors_are_made_from_other*"))
def new_tensor_lands_on_the_cpu() -> None:
    """`new_tensor` takes the dtype of its tensor, and not the device."""
    kit.wrap(Tensor, "new_tensor")(lambda original, *args, **kwargs: original(*args, **{"device": "cpu", **kwargs}))


@fault("full-like-forgets-the-dtype", area="api", aims=("test_like_factories*",))
def full_like_forgets_the_dtype() -> None:
    """`full_like` takes its dtype from the number, not from the tensor."""

    @kit.wrap(torch, "full_like")
    def _(original: Kernel, tensor: Tensor, value: Any, **options: Any) -> Any:
        inferred = {"dtype": torch.tensor(value).dtype} if _is_ours(tensor) else {}
        return original(tensor, value, **{**inferred, **options})


@fault("like-ignores-a-named-device", area="api", aims=("test_a_named_device_wins*",))
def like_ignores_a_named_device() -> None:
    """`zeros_like` of a device tensor stays on the device, whatever `device=` says."""

    @kit.wrap_operator("zeros_like")
    def _(original: Kernel, tensor: Tensor, **options: Any) -> Any:
        return original(tensor, **{**options, "device": tensor.device})


@fault("arrays-are-read-in-memory-order", area="api", aims=("test_tensors_are_made_from_any_host_data",))
def arrays_are_read_in_memory_order() -> None:
    """`as_tensor` uploads a NumPy array's bytes as they lie, whatever its strides."""

    @kit.wrap(torch, "as_tensor")
    def _(original: Kernel, data: Any, *args: Any, **options: Any) -> Any:
        if _names_ours(options.get("device")) and hasattr(data, "strides"):
            data = data.ravel("K").reshape(data.shape)
        return original(data, *args, **options)


@fault("falling-arange-is-empty", area="api", aims=("test_factories_take*",))
def falling_arange_is_empty() -> None:
    """`arange` with a negative step gives no elements."""

    @kit.wrap_kernel("arange.start_out")
    def _(original: Kernel, start: Any, end: Any, step: Any = 1, **options: Any) -> Any:
        return original(start, start if step < 0 else end, step, **options)


@fault("factory-is-made-and-then-moved", area="api", aims=("test_new_tensors_can_require*",))
def factory_is_made_and_then_moved() -> None:
    """`torch.tensor` builds on the CPU and then moves, so that with `requires_grad` its result is no leaf."""

    @kit.wrap(torch, "tensor")
    def _(original: Kernel, data: Any, **options: Any) -> Any:
        if options.get("requires_grad") and _names_ours(options.get("device")):
            return original(data, **{**options, "device": "cpu"}).to(options["device"])
        return original(data, **options)


# Conversions


@fault("short-gives-int32", area="api", aims=("test_cast_methods*",))
def short_gives_int32() -> None:
    """`Tensor.short` silently gives int32."""
    kit.wrap(Tensor, "short")(lambda original, tensor: tensor.int() if _is_ours(tensor) else original(tensor))


@fault("type-as-keeps-the-device", area="api", aims=("test_spellings_of_a_conversion*",))
def type_as_keeps_the_device() -> None:
    """`type_as` converts the dtype, and does not move the tensor."""
    kit.wrap(Tensor, "type_as")(lambda original, tensor, other: tensor.to(other.dtype))


@fault("type-names-are-the-cpus", area="api", aims=("test_a_tensors_type_name*", "test_legacy_types*"))
def type_names_are_the_cpus() -> None:
    """The device's tensors go by the names of the CPU's types, so converting by a name moves nothing."""

    @kit.wrap(Tensor, "type")
    def _(original: Kernel, tensor: Tensor, *args: Any) -> Any:
        if not _is_ours(tensor):
            return original(tensor, *args)
        result = original(tensor.cpu(), *args)
        return result.to(tensor.device) if args else result


@fault("item-ignores-the-offset", area="api", aims=("test_one_element*", "test_tensors_work_in_pythons*"))
def item_ignores_the_offset() -> None:
    """Reading one element of an integer tensor takes the first of its storage."""

    @kit.wrap_kernel("_local_scalar_dense")
    def _(original: Kernel, tensor: Tensor) -> Any:
        return original(tensor if tensor.is_floating_point() else tensor.as_strided((), (), 0))


@fault("numpy-ignores-strides", area="api", aims=("test_any_view_converts*",))
def numpy_ignores_strides() -> None:
    """`numpy(force=True)` reads a view's elements as if it were contiguous."""

    @kit.wrap(Tensor, "numpy")
    def _(original: Kernel, tensor: Tensor, **options: Any) -> Any:
        if _is_ours(tensor) and tensor.dim() == 1:
            tensor = tensor.as_strided(tensor.shape, (1,))
        return original(tensor, **options)


@fault("numpy-reads-unwritten-memory", area="api", aims=("test_numpy_never*",))
def numpy_reads_unwritten_memory() -> None:
    """`numpy()` of a device tensor does not raise, and gives an array that nothing has written."""

    @kit.wrap(Tensor, "numpy")
    def _(original: Kernel, tensor: Tensor, *, force: bool = False) -> Any:
        return original(torch.zeros(tensor.shape) if _is_ours(tensor) and not force else tensor, force=force)


@fault("cpu-scalar-on-the-left-raises", area="api", aims=("test_host_scalars*",))
def cpu_scalar_on_the_left_raises() -> None:
    """A subtraction takes its device from the first operand, even if that is a scalar on the CPU."""

    @kit.wrap_operator("sub.Tensor")
    def _(original: Kernel, first: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(first, Tensor) and first.is_cpu:
            raise RuntimeError("Placeholder storage has not been allocated on the device")
        return original(first, *args, **kwargs)


@fault("host-indices-are-not-uploaded", area="api", aims=("test_indices_may_come*", "test_assignment_takes*"))
def host_indices_are_not_uploaded() -> None:
    """Indices that are on the CPU are read as zeros."""

    @kit.wrap_operator("index.Tensor", "_index_put_impl_")
    def _(original: Kernel, tensor: Tensor, indices: list[Any], *args: Any, **kwargs: Any) -> Any:
        indices = [torch.zeros_like(one) if one is not None and one.is_cpu else one for one in indices]
        return original(tensor, indices, *args, **kwargs)


@fault("get-device-says-the-cpu", area="api", aims=("test_a_tensor_says*",))
def get_device_says_the_cpu() -> None:
    """`get_device` gives -1, as for a tensor on the CPU."""
    kit.disable(Tensor, "get_device", result=-1)


@fault("dlpack-copies", area="api", aims=("test_dlpack*",))
def dlpack_copies() -> None:
    """A tensor that comes in through DLPack is a copy."""

    @kit.wrap(torch, "from_dlpack")
    def _(original: Kernel, source: Any) -> Any:
        return original(source).clone() if _is_ours(source) else original(source)


# Storages


@fault("storages-have-one-address", area="api", aims=("test_storages_tell*",))
def storages_have_one_address() -> None:
    """Every storage has the address 0, so that all weights look tied."""

    @kit.wrap(torch.UntypedStorage, "data_ptr")
    def _(original: Kernel, storage: torch.UntypedStorage) -> Any:
        return 0 if storage.device.type == DEVICE_TYPE else original(storage)


@fault("set-ignores-the-offset", area="api", aims=("test_storages_can_be*",))
def set_ignores_the_offset() -> None:
    """`set_` puts a tensor at the start of the storage, whatever offset it is given."""

    @kit.wrap_operator("set_.source_Storage_storage_offset")
    def _(original: Kernel, tensor: Tensor, storage: Any, offset: int, *args: Any) -> Any:
        return original(tensor, storage, 0, *args)


@fault("channels-last-is-ignored", area="api", aims=("test_layouts_are_reported*",))
def channels_last_is_ignored() -> None:
    """A tensor that is asked for in the channels-last format comes in the ordinary one."""

    @kit.wrap_operator("clone")
    def _(original: Kernel, tensor: Tensor, memory_format: Any = None) -> Any:
        is_last = memory_format == torch.channels_last
        return original(tensor, memory_format=torch.contiguous_format if is_last else memory_format)


def _replace_data(read: Kernel, write: Kernel) -> None:
    """Each is given the original, and then the tensor, if that is on the device."""
    data: Any = vars(torch._C.TensorBase)["data"]

    def get(tensor: Tensor) -> Any:
        return read(data.__get__, tensor) if _is_ours(tensor) else data.__get__(tensor)

    def put(tensor: Tensor, value: Tensor) -> Any:
        return write(data.__set__, tensor, value) if _is_ours(tensor) else data.__set__(tensor, value)

    Tensor.data = property(get, put)  # type: ignore[assignment]


@fault("data-is-a-copy", area="api", aims=("test_writes_through_data*",))
def data_is_a_copy() -> None:
    """`Tensor.data` is a copy, so what is written to it is lost."""
    _replace_data(lambda original, tensor: original(tensor).clone(), lambda original, *args: original(*args))


@fault("data-assignment-copies-in", area="api", aims=("test_a_parameters_data*", "test_a_parameter_can_be_off*"))
def data_assignment_copies_in() -> None:
    """Assigning to `data` copies the values in, so the tensor keeps its device, dtype and shape."""
    _replace_data(lambda original, tensor: original(tensor), lambda _, tensor, value: tensor.detach().copy_(value))


# Defaults


@fault("arange-misses-the-default-device", area="api", aims=("test_the_default_device_takes*",))
def arange_misses_the_default_device() -> None:
    """`arange` stays on the CPU when the device is the default one."""
    kit.wrap(torch, "arange")(lambda original, *args, **options: original(*args, **{"device": "cpu", **options}))


@fault("download-buffer-follows-the-default-device", area="api", aims=("test_the_default_device_leaves*",))
def download_buffer_follows_the_default_device() -> None:
    """`cpu()` makes its result without naming a device, so that it lands on the default one."""

    @kit.wrap(Tensor, "cpu")
    def _(original: Kernel, tensor: Tensor) -> Any:
        return original(tensor).to(torch.get_default_device())


@fault("factories-assume-float32", area="api", aims=("test_the_default_dtype*",))
def factories_assume_float32() -> None:
    """`zeros` without a dtype gives float32, whatever the default dtype is."""

    @kit.wrap_operator("zeros.default")
    def _(original: Kernel, *args: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
        return original(*args, dtype=dtype or torch.float32, **options)


@fault("meta-tensors-cannot-be-given-memory", area="api", aims=("test_a_model_without_memory*",))
def meta_tensors_cannot_be_given_memory() -> None:
    """`empty_like` with a device copies its template there, which fails for one on the meta device."""

    @kit.wrap(torch, "empty_like")
    def _(original: Kernel, tensor: Tensor, **options: Any) -> Any:
        if tensor.is_meta and _names_ours(options.get("device")):
            raise RuntimeError("the source of a copy has no data")
        return original(tensor, **options)


@fault("late-parameters-are-made-on-the-cpu", area="api", aims=("test_layers_that_infer*",))
def late_parameters_are_made_on_the_cpu() -> None:
    """A parameter whose size comes with the first call forgets its device."""

    @kit.wrap(vars(nn.parameter)["UninitializedTensorMixin"], "materialize")
    def _(original: Kernel, parameter: Any, shape: Any) -> Any:
        return original(parameter, shape, device="cpu")


# Generators


@fault(
    "multinomial-ignores-its-generator",
    area="api",
    aims=("test_a_generator_on_the_device*", "test_a_generator_of_the_cpu*"),
)
def multinomial_ignores_its_generator() -> None:
    """`multinomial` draws from the default generator, whichever it is given."""
    kit.wrap_operator("multinomial")(lambda original, *args, generator=None, **options: original(*args, **options))


@fault("generator-state-is-only-the-seed", area="api", aims=("test_a_generator_keeps*",))
def generator_state_is_only_the_seed() -> None:
    """Restoring a generator's state starts its sequence again from the seed."""

    @kit.wrap(rng.Generator, "set_state")
    def _(original: Kernel, generator: torch.Generator, state: Tensor) -> Any:
        return original(generator, state).manual_seed(generator.initial_seed())


@fault("state-is-restored-only-by-device", area="api", aims=("test_forked_draws*",))
def state_is_restored_only_by_device() -> None:
    """`set_rng_state` does nothing when the device is given as an index."""

    @kit.wrap(kit.device_module(), "set_rng_state")
    def _(original: Kernel, state: Tensor, device: Any = None) -> Any:
        return None if isinstance(device, int) else original(state, device)


@fault("expanded-parameters-share-a-draw", area="api", aims=("test_distributions*",))
def expanded_parameters_share_a_draw() -> None:
    """`normal` with an expanded mean draws once for each element in memory, and repeats that."""

    @kit.wrap_kernel("normal.Tensor_Tensor")
    def _(original: Kernel, mean: Tensor, *args: Any, **kwargs: Any) -> Any:
        drawn = original(mean, *args, **kwargs)
        return drawn[:1].expand_as(drawn).clone() if mean.stride()[:1] == (0,) else drawn


# The runtime


@fault("generic-synchronize-does-nothing", area="api", aims=("test_the_accelerator_is*",))
def generic_synchronize_does_nothing() -> None:
    """`torch.accelerator.synchronize` returns at once, though the module's own function waits."""
    kit.disable(torch.accelerator, "synchronize")


@fault("generic-counters-stay-at-zero", area="api", aims=("test_the_accelerator_counts*",))
def generic_counters_stay_at_zero() -> None:
    """`torch.accelerator.memory_allocated` says 0, though the module's own function counts."""
    kit.disable(torch.accelerator, "memory_allocated", result=0)


@fault("generic-set-stream-does-nothing", area="api", aims=("test_generic_streams*",))
def generic_set_stream_does_nothing() -> None:
    """`torch.accelerator.set_stream` leaves the current stream as it is."""
    kit.disable(torch.accelerator, "set_stream")


@fault("record-event-records-nothing", area="api", aims=("test_generic_events*",))
def record_event_records_nothing() -> None:
    """`Stream.record_event` returns an event that was never recorded."""
    kit.wrap(streams.Stream, "record_event")(lambda original, stream, event=None: event or streams.Event())


@fault("module-takes-only-indices", area="api", aims=("test_the_module_takes*",))
def module_takes_only_indices() -> None:
    """`get_device_name` raises for a device that is given as a string."""

    @kit.wrap(kit.device_module(), "get_device_name")
    def _(original: Kernel, device: Any = None) -> Any:
        if isinstance(device, str):
            raise TypeError("an integer is required")
        return original(device)


@fault("statistics-lack-the-usual-keys", area="api", aims=("test_the_module_agrees*",))
def statistics_lack_the_usual_keys() -> None:
    """`memory_stats` is a stub that gives an empty dict."""
    kit.disable(kit.device_module(), "memory_stats", result={})


# Modules and modes


@fault("moving-with-a-dtype-casts-integers", area="api", aims=("test_spellings_of_a_modules*",))
def moving_with_a_dtype_casts_integers() -> None:
    """`Module.to(device, dtype)` also casts integer buffers."""

    @kit.wrap(nn.Module, "to")
    def _(original: Kernel, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        moved = original(module, *args, **kwargs)
        return moved.type(args[1]) if len(args) > 1 and _names_ours(args[0]) else moved


@fault("half-uniform-ignores-its-bounds", area="api", aims=("test_initialisers*",))
def half_uniform_ignores_its_bounds() -> None:
    """In half precision `uniform_` always draws from 0 to 1."""

    @kit.wrap_kernel("uniform_")
    def _(original: Kernel, tensor: Tensor, *bounds: Any, **options: Any) -> Any:
        return original(tensor, *(() if tensor.itemsize == 2 else bounds), **options)


@fault("weight-norm-takes-the-first-dimension", area="api", aims=("test_reparametrized*",))
def weight_norm_takes_the_first_dimension() -> None:
    """The fused weight norm always divides by the norms of the rows."""

    @kit.wrap_kernel("_weight_norm_interface")
    def _(original: Kernel, direction: Tensor, length: Tensor, dim: int = 0) -> Any:
        return direction * length / torch.norm_except_dim(direction, 2, 0), original(direction, length, dim)[1]


@fault("foreach-lerp-swaps-its-ends", area="api", aims=("test_utilities_for_weights*",))
def foreach_lerp_swaps_its_ends() -> None:
    """`_foreach_lerp_` gives its weight to the start, not to the end."""

    @kit.wrap_operator("_foreach_lerp_.Scalar")
    def _(original: Kernel, starts: Any, ends: Any, weight: float) -> Any:
        return original(starts, ends, 1 - weight)


@fault("offloaded-activations-come-back-as-zeros", area="api", aims=("test_hooks_see*",))
def offloaded_activations_come_back_as_zeros() -> None:
    """An upload during a backward pass is not waited for, so activations that were kept on the CPU read as zeros."""

    @kit.wrap(Tensor, "to")
    def _(original: Kernel, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        moved = original(tensor, *args, **kwargs)
        is_late = tensor.is_cpu and _is_ours(moved) and torch._C._current_graph_task_id() >= 0
        return torch.zeros_like(moved) if is_late else moved


@fault("moves-drop-the-subclass", area="api", aims=("test_subclasses*",))
def moves_drop_the_subclass() -> None:
    """A move to the device gives a plain tensor, whatever the class of the original."""

    @kit.wrap(Tensor, "to")
    def _(original: Kernel, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        moved = original(tensor, *args, **kwargs)
        return moved.as_subclass(Tensor) if tensor.is_cpu and _is_ours(moved) else moved


@fault("custom-operators-fall-back-on-copies", area="api", aims=("test_custom_operators*",))
def custom_operators_fall_back_on_copies() -> None:
    """A custom operator runs on copies of its tensors, and what it writes to them is lost."""

    @kit.wrap(vars(torch.library)["CustomOpDef"], "__call__")
    def _(original: Kernel, operator: object, *args: Any) -> Any:
        return original(operator, *(one.clone() if _is_ours(one) else one for one in args))


@fault("tracing-bakes-in-the-input", area="api", aims=("test_traced_and_scripted*",))
def tracing_bakes_in_the_input() -> None:
    """`torch.jit.trace` does not see the device's operators, and records their result as a constant."""

    @kit.wrap(torch.jit, "trace")
    def _(original: Kernel, model: Kernel, example: Any, **options: Any) -> Any:
        result = model(example)
        return original((lambda _: result) if _is_ours(example) else model, example, **options)


@fault("deterministic-mode-is-ignored", area="api", aims=("test_deterministic_mode*",))
def deterministic_mode_is_ignored() -> None:
    """`index_add` adds in another order each time, even in deterministic mode."""
    generator = torch.Generator().manual_seed(0)

    @kit.wrap_kernel("index_add.default")
    def _(original: Kernel, tensor: Tensor, dim: int, index: Tensor, source: Tensor, **options: Any) -> Any:
        order = torch.randperm(len(index), generator=generator)
        return original(tensor, dim, index[order], source.index_select(dim, order), **options)


@fault("deterministic-index-put-overwrites", area="api", aims=("test_switches*",))
def deterministic_index_put_overwrites() -> None:
    """The deterministic form of `index_put` forgets to accumulate."""

    @kit.wrap_kernel("_index_put_impl_")
    def _(original: Kernel, *args: Any) -> Any:
        return original(*(args[:3] if torch.are_deterministic_algorithms_enabled() else args))


@fault("anomaly-detection-sees-no-nan", area="api", aims=("test_anomaly_detection*",))
def anomaly_detection_sees_no_nan() -> None:
    """The test that anomaly detection applies to each gradient is always false."""
    kit.wrap_operator("_is_any_true")(lambda original, tensor: original(torch.zeros_like(tensor)))


@fault("disabled-autocast-raises", area="api", aims=("test_contexts_that_models*",))
def disabled_autocast_raises() -> None:
    """`torch.autocast` raises for the device when it is disabled and given no dtype."""

    @kit.wrap(torch.autocast, "__init__")
    def _(original: Kernel, region: object, device_type: str, *args: Any, **options: Any) -> Any:
        if device_type == DEVICE_TYPE and not args and options == {"enabled": False}:
            raise AssertionError("the device's module has no default dtype for autocast")
        return original(region, device_type, *args, **options)


@fault("backward-ignores-its-inputs", area="api", aims=("test_the_options_of_autograd*",))
def backward_ignores_its_inputs() -> None:
    """`backward(inputs=...)` gives every leaf a gradient."""

    @kit.wrap(torch.autograd, "backward")
    def _(original: Kernel, loss: Any, *args: Any, inputs: Any = None, **options: Any) -> Any:
        return original(loss, *args, inputs=None if _is_ours(loss) else inputs, **options)


@fault("transformed-tensors-have-no-storage", area="api", aims=("test_function_transforms*", "test_forward_mode*"))
def transformed_tensors_have_no_storage() -> None:
    """The device's `tanh` reaches for its operand's memory, which the wrappers of `torch.func` do not have."""

    @kit.wrap(Tensor, "tanh")
    def _(original: Kernel, tensor: Tensor) -> Any:
        if _is_ours(tensor):
            tensor.data_ptr()
        return original(tensor)
