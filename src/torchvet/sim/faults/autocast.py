"""Faults in autocast."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from torchvet.sim import autocast, profiles
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import Kernel

_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
_EVERY_CHECK = ("test_scal*", "test_non_finite_*", "test_large_*", "test_gradients_can_*", "test_each_optimizer_*")


def _forget_with_the_cache(forget: Callable[[], None]) -> None:
    @kit.wrap(autocast, "clear_cache")
    def _(original: Kernel) -> None:
        original()
        forget()


@fault(
    "autocast-does-nothing",
    area="autocast",
    report="https://github.com/microsoft/DirectML/issues/454",
    aims=(
        *("test_autocast_*", "test_mixed_*", "test_model_learns_in_mixed_precision", "test_products_*"),
        *("test_losses_*", "test_long_sums_*", "test_layers_*", "test_other_operators_*", "test_an_*", "test_a_*"),
        *("test_float64_*", "test_reduced_*", "test_nested_*", "test_weights_*", "test_uncached_*"),
        *("test_gradients_are_*", "test_training_*", "test_checkpointing_*", "test_custom_*"),
        "test_what_works_outside_*",
    ),
)
def autocast_does_nothing() -> None:
    """A region can be entered, but no operator is cast in it."""
    kit.set_autocast_policy(autocast.unchanged)


@fault(
    "autocast-skips-transposed-convolution",
    area="autocast",
    aims=("test_products_run_in_the_autocast_dtype[*convolution*]",),
)
def autocast_skips_transposed_convolution() -> None:
    """One kind of convolution is missing from the list of operators to lower."""
    kit.set_autocast_policy(autocast.float32, "conv_transpose2d.input")


@fault(
    "bfloat16-autocast-goes-through-float16",
    area="autocast",
    aims=("test_reduced_dtype_has_its_own_range[bfloat16]",),
)
def bfloat16_autocast_goes_through_float16() -> None:
    """Products in bfloat16 are computed in float16, and so have only its range."""

    @kit.wrap_kernel("mm.default")
    def _(original: Kernel, left: Tensor, right: Tensor) -> Any:
        return original(left.half(), right.half()).bfloat16() if left.dtype == torch.bfloat16 else original(left, right)


@fault("autocast-lowers-losses", area="autocast", aims=("test_losses_run_in_float32",))
def autocast_lowers_losses() -> None:
    """The squared error is computed in the reduced dtype, and only then made float32."""
    kit.set_autocast_policy(lambda *args: autocast.lower_precision(*args).float(), "mse_loss")


@fault(
    "autocast-lowers-too-much",
    area="autocast",
    aims=("test_other_operators_keep_float32", "test_mixed_inputs_are_promoted", "test_float64_is_left_alone"),
)
def autocast_lowers_too_much() -> None:
    """Autocast casts down whatever it meets: the terms of an addition, and float64."""
    kit.set_autocast_policy(autocast.lower_precision, "add.Tensor")

    @kit.wrap(autocast, "is_eligible")
    def _(original: Kernel, value: Any) -> bool:
        return original(value) or (isinstance(value, Tensor) and value.dtype == torch.float64)


@fault("half-products-accumulate-in-half", area="autocast", aims=("test_long_sums_keep_their_accuracy",))
def half_products_accumulate_in_half() -> None:
    """A matrix product of reduced inputs rounds its running sum to their dtype."""

    @kit.wrap_kernel("mm.default")
    def _(original: Kernel, left: Tensor, right: Tensor) -> Any:
        if left.itemsize != 2:
            return original(left, right)
        return sum(torch.outer(column, row) for column, row in zip(left.T, right, strict=True))


@fault(
    "autocast-keeps-casts-for-good",
    area="autocast",
    aims=("test_a_new_region_sees_updated_weights", "test_model_learns_in_mixed_precision"),
)
def autocast_keeps_casts_for_good() -> None:
    """The cache of cast weights is not cleared when a region ends."""
    kit.disable(autocast, "clear_cache")


@fault(
    "autocast-caches-by-address",
    area="autocast",
    aims=("test_weights_never_get_each_others_casts", "test_uncached_tensors_are_cast_afresh"),
)
def autocast_caches_by_address() -> None:
    """Within a region every square matrix's cast is kept under its address, which may be freed and used again."""
    casts: dict[int, Tensor] = {}
    _forget_with_the_cache(casts.clear)

    @kit.wrap(autocast, "cast")
    def _(original: Kernel, tensor: Tensor, dtype: torch.dtype) -> Any:
        if tensor.shape != tensor.shape[:1] * 2:
            return original(tensor, dtype)
        return casts.setdefault(tensor.data_ptr(), tensor.detach().to(dtype))


@fault("cached-cast-loses-its-gradient", area="autocast", aims=("test_a_weight_used_twice_gets_both_gradients",))
def cached_cast_loses_its_gradient() -> None:
    """A cast that comes from the cache is cut off from its weight."""
    handed_out: list[Tensor] = []
    _forget_with_the_cache(handed_out.clear)

    @kit.wrap(autocast, "cast")
    def _(original: Kernel, tensor: Tensor, dtype: torch.dtype) -> Any:
        result = original(tensor, dtype)
        if result is not tensor and any(result is earlier for earlier in handed_out):
            return result.detach()
        handed_out.append(result)
        return result


@fault(
    "autocast-is-one-switch-for-the-process",
    area="autocast",
    aims=(
        "test_autocast_belongs_to_its_thread",
        "test_autocast_keeps_to_its_device_type",
        "test_a_disabled_region_runs_in_float32",
    ),
)
def autocast_is_one_switch_for_the_process() -> None:
    """Products are lowered while any region is open: whatever its thread or device type, and under a disabled one."""
    regions: list[object] = []

    @kit.wrap(torch.autocast, "__enter__")
    def _(original: Kernel, region: object) -> Any:
        regions.append(region)
        return original(region)

    @kit.wrap(torch.autocast, "__exit__")
    def _(original: Kernel, *args: Any) -> Any:
        regions.pop()
        return original(*args)

    @kit.wrap_operator("mm.default", "addmm.default")
    def _(original: Kernel, *factors: Tensor, **options: Any) -> Any:
        return original(*(one.half() if regions and one.itemsize == 4 else one for one in factors), **options)


@fault("autocast-only-on-the-first-device", area="autocast", aims=("test_autocast_covers_every_device",))
def autocast_only_on_the_first_device() -> None:
    """Autocast passes over tensors on any device but the first."""
    kit.wrap(autocast, "is_eligible")(lambda original, value: original(value) and value.device.index == 0)


@fault(
    "half-gradients-are-too-small",
    area="autocast",
    aims=("test_gradients_are_float32_and_close", "test_mixed_precision_gradients_are_right"),
)
def half_gradients_are_too_small() -> None:
    """In a backward pass, the cast from a reduced dtype to float32 gets the exponent wrong by one."""

    @kit.wrap_operator("_to_copy.default")
    def _(original: Kernel, tensor: Tensor, **options: Any) -> Any:
        result = original(tensor, **options)
        is_widened = tensor.itemsize == 2 and result.itemsize == 4 and result.device.type == DEVICE_TYPE
        return result / 2 if is_widened and not torch.is_grad_enabled() else result


@fault("scaler-does-nothing", area="autocast", aims=_EVERY_CHECK)
def scaler_does_nothing() -> None:
    """The scaler switches itself off, as it does for a device that it takes to be absent."""
    kit.wrap(torch.amp.GradScaler, "__init__")(lambda original, *args, **kw: original(*args, **kw, enabled=False))


@fault(
    "scaler-needs-float64",
    area="autocast",
    report="https://github.com/pytorch/pytorch/issues/142397",
    aims=("test_scaler_scales_*",),
    refusal=True,
)
def scaler_needs_float64() -> None:
    """The scaler inverts its scale in float64, to which the device cannot convert."""

    @kit.wrap_kernel("reciprocal.default")
    def _(original: Kernel, tensor: Tensor) -> Any:
        if tensor.dtype == torch.float64:
            raise TypeError("Cannot convert a sim tensor to float64, which the device doesn't support")
        return original(tensor)


@fault(
    "scaler-on-a-card-without-float64",
    area="autocast",
    report="https://github.com/pytorch/pytorch/issues/147731",
    aims=("test_scaler_scales_*",),
    refusal=True,
)
def scaler_on_a_card_without_float64() -> None:
    """The card declares that it lacks float64, and still offers the scaler that needs it."""
    profiles.activate(replace(profiles.active(), refused_dtypes=frozenset({"float64", "complex128"})))
    kit.device_module().amp = SimpleNamespace(GradScaler=partial(torch.amp.GradScaler, DEVICE_TYPE))


@fault("scaler-misses-nan", area="autocast", aims=("test_non_finite_*[nan]",))
def scaler_misses_nan() -> None:
    """The search for non-finite gradients finds only infinities."""

    @kit.wrap_kernel(_UNSCALE)
    def _(original: Kernel, gradients: list[Tensor], found: Tensor, inverse: Tensor) -> None:
        original(gradients, found if any(one.isinf().any() for one in gradients) else found.clone(), inverse)


@fault("scaler-stops-after-one-chunk", area="autocast", aims=("test_scaler_looks_at_every_*",))
def scaler_stops_after_one_chunk() -> None:
    """Only the first 2^16 elements of a gradient are searched and unscaled."""

    @kit.wrap_kernel(_UNSCALE)
    def _(original: Kernel, gradients: list[Tensor], found: Tensor, inverse: Tensor) -> None:
        original([one.view(-1)[: 2**16] for one in gradients], found, inverse)


@fault("scaler-tests-the-sum", area="autocast", aims=("test_large_finite_gradients_are_no_overflow",))
def scaler_tests_the_sum() -> None:
    """A gradient counts as non-finite if its sum is."""

    @kit.wrap_kernel(_UNSCALE)
    def _(original: Kernel, gradients: list[Tensor], found: Tensor, inverse: Tensor) -> None:
        original([*gradients, *(one.sum() for one in gradients)], found, inverse)


@fault("overflow-keeps-the-count-of-clean-steps", area="autocast", aims=("test_scale_grows_*",))
def overflow_keeps_the_count_of_clean_steps() -> None:
    """An overflow lowers the scale, but does not restart the count towards its growth."""

    @kit.wrap_kernel("_amp_update_scale_")
    def _(original: Kernel, scale: Tensor, count: Tensor, found: Tensor, *settings: float) -> Any:
        return original(scale, count.clone() if found else count, found, *settings)


@fault(
    "float16-saturates",
    area="autocast",
    aims=("test_scaler_backs_off_*", "test_reduced_dtype_has_its_own_range[float16]"),
)
def float16_saturates() -> None:
    """What is too large for float16 becomes its largest number, so that the scaler never sees an overflow."""

    @kit.wrap_kernel("copy_", "mm.default", "sum.dim_IntList", "tanh_backward.default", "gelu_backward.default")
    @kit.wrap_kernel("_log_softmax_backward_data.default")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        return result.nan_to_num_() if result.dtype == torch.float16 else result


@fault("fused-step-ignores-the-overflow", area="autocast", aims=("test_scaler_drives_a_fused_optimizer",))
def fused_step_ignores_the_overflow() -> None:
    """The fused SGD kernel steps even when it is told that a gradient is not finite."""
    kit.wrap_kernel("_fused_sgd_")(lambda original, *args, found_inf=None, **kwargs: original(*args, **kwargs))


@fault(
    "autocast-picks-a-dtype-that-the-kernel-lacks",
    area="autocast",
    aims=("test_what_works_outside_*convolution*]",),
    report="https://github.com/pytorch/pytorch/issues/160332",
)
def autocast_picks_a_dtype_that_the_kernel_lacks() -> None:
    """A transposed 3-D convolution has a kernel only for float32, and autocast lowers it all the same."""

    @kit.wrap_kernel("convolution.default")
    def _(original: Kernel, inputs: Tensor, *args: Any) -> Any:
        is_transposed = args[5]
        if is_transposed and inputs.dim() == 5 and inputs.itemsize == 2:
            raise RuntimeError("a transposed 3-D convolution is not supported in half precision")
        return original(inputs, *args)


@fault("autocast-forgets-prelu", area="autocast", aims=("test_what_works_outside_*activation*]",))
def autocast_forgets_prelu() -> None:
    """PReLU has no policy, so its float32 weight meets the reduced output of the layer before it."""
    kit.set_autocast_policy(autocast.unchanged, "prelu")


@fault("scale-backs-off-for-each-optimizer", area="autocast", aims=("test_any_sequence_of_scaler_calls_*",))
def scale_backs_off_for_each_optimizer() -> None:
    """When two optimizers overflow in one round, the scale is lowered twice."""

    @kit.wrap_kernel("_amp_update_scale_")
    def _(original: Kernel, scale: Tensor, count: Tensor, found: Tensor, *settings: float) -> Any:
        if found > 1:
            original(scale, count, found, *settings)
        return original(scale, count, found, *settings)
