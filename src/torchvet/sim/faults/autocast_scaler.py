"""Faults in the gradient scaler and its kernels."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from torchvet.sim import profiles
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals import DEVICE_TYPE
from torchvet.sim.internals.dispatch import Kernel

_UNSCALE = "_amp_foreach_non_finite_check_and_unscale_"
_EVERY_CHECK = ("test_scal*", "test_non_finite_*", "test_large_*", "test_gradients_can_*", "test_each_optimizer_*")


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
