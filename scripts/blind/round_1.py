"""Round 1: public reports that were planted with no knowledge of the checks."""

import os
import signal
from typing import Any

import torch

from torchvet.sim import copies, devices
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "two-way-lstm-wrong",
    area="blind",
    aims=("operators::test_pairs[lstm]",),
    report="https://github.com/pytorch/pytorch/issues/90421",
)
def two_way_lstm_wrong() -> None:
    """A bidirectional LSTM gives wrong outputs, for any depth and either batch order. A one-way LSTM is right."""

    @kit.wrap_operator("lstm.input")
    def _(original: Kernel, sequence: torch.Tensor, state: Any, weights: list[torch.Tensor], *options: Any) -> Any:
        is_bidirectional = options[4]
        if is_bidirectional:
            weights = [weight.roll(weight.shape[0] // 4, 0) for weight in weights]  # mixes up the gates
        return original(sequence, state, weights, *options)


@fault(
    "empty-sub-backward-segfaults",
    area="blind",
    aims=("operators::test_backward[sub-float32]",),
    report="https://github.com/pytorch/pytorch/issues/82531",
)
def empty_sub_backward_segfaults() -> None:
    """The backward pass of a subtraction of tensors with no elements segfaults. That of an addition is sound."""

    @kit.wrap_kernel("neg.default")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        if not tensor.numel():
            node = torch._C._current_autograd_node()
            if node is not None and node.name() == "SubBackward0":
                signal.raise_signal(signal.SIGSEGV)
        return original(tensor)


@fault(
    "download-to-offset-fails",
    area="blind",
    aims=("tensors::test_copy_writes_any_layout",),
    report="https://github.com/pytorch/pytorch/issues/86153",
)
def download_to_offset_fails() -> None:
    """Device values assigned by index into a CPU tensor go to its start instead. Once the place's offset is larger
    than its size, the assignment raises an internal assertion.
    """

    @kit.wrap(copies, "download")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> Any:
        if target.storage_offset() and target.numel() and target.is_contiguous():
            if target.storage_offset() > target.numel():
                raise RuntimeError("INTERNAL ASSERT FAILED: the destination's offset is beyond its size")
            target = target.as_strided(target.shape, target.stride(), 0)
        return original(target, source, non_blocking)


@fault(
    "host-scalar-left-operand-raises",
    area="blind",
    aims=("operators::test_pairs[mul]",),
    report="https://github.com/pytorch/xla/issues/1749",
)
def host_scalar_left_operand_raises() -> None:
    """Binary operators raise if a 0-d CPU tensor stands on the left of a device tensor. On the right it works."""
    names = [
        "add",
        "sub",
        "mul",
        "div",
        "remainder",
        "fmod",
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
        "bitwise_and",
        "bitwise_or",
        "bitwise_xor",
    ]
    others = ("div.Tensor_mode", "pow.Tensor_Tensor", "atan2.default", "maximum.default", "minimum.default")

    @kit.wrap_operator(*(f"{name}.Tensor" for name in names), *others)
    def _(original: Kernel, left: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(left, torch.Tensor) and left.is_cpu and not left.dim():
            raise RuntimeError("the first operand does not live on the sim device")
        return original(left, *args, **kwargs)


@fault(
    "narrowing-assignment-hits-start",
    area="blind",
    aims=("operators::test_pairs[copy_]",),
    report="https://github.com/pytorch/pytorch/issues/101936",
)
def narrowing_assignment_hits_start() -> None:
    """An int64 device tensor assigned at an index of an int32 device tensor is written at index 0 instead."""

    @kit.wrap(copies, "copy")
    def _(original: Kernel, target: torch.Tensor, source: Any, non_blocking: bool = False) -> Any:
        is_on_device = isinstance(source, torch.Tensor) and not target.is_cpu and source.device == target.device
        if is_on_device and (source.dtype, target.dtype) == (torch.int64, torch.int32) and target.is_contiguous():
            original(target.as_strided(target.shape, target.stride(), 0), source, non_blocking)
            return target
        return original(target, source, non_blocking)


@fault(
    "convolution-nan-off-current-device",
    area="blind",
    aims=("multidevice::test_operators_run_on_their_tensors_device",),
    report="https://github.com/pytorch/pytorch/issues/153022",
)
def convolution_nan_off_current_device() -> None:
    """A convolution gives NaN when its tensors are on a device other than the current one."""

    @kit.wrap_operator("convolution.default")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = original(tensor, *args, **kwargs)
        if result.is_floating_point() and tensor.device.index != devices.current_index():
            result.fill_(torch.nan)
        return result


@fault(
    "addmm-out-gives-zeros",
    area="blind",
    aims=("operators::test_out[addmm-float32]",),
    report="https://github.com/MooreThreads/torch_musa/issues/51",
)
def addmm_out_gives_zeros() -> None:
    """With `out=`, addmm produces a matrix of zeros."""

    @kit.wrap_kernel("addmm.out")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **kwargs).zero_()


@fault("large-conv3d-aborts", area="blind", report="https://github.com/ROCm/rocBLAS/issues/775")
def large_conv3d_aborts() -> None:
    """A 3-d convolution of a large input ends the process with a memory fault. The report gives one failing size,
    320 MiB, and no threshold, so that size is the threshold here.
    """

    @kit.wrap_kernel("convolution.default")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        is_transposed = args[5]
        if tensor.dim() == 5 and not is_transposed and tensor.nbytes >= 320 * 2**20:
            os.write(2, b"sim: a kernel touched unmapped device memory\n")
            os.abort()
        return original(tensor, *args, **kwargs)


@fault(
    "batch-norm-2d-keeps-running-stats",
    area="blind",
    aims=("operators::test_pairs[batch_norm]",),
    report="https://github.com/microsoft/DirectML/issues/364",
)
def batch_norm_2d_keeps_running_stats() -> None:
    """Training a batch normalization of images leaves its running mean and variance at their old values."""

    @kit.wrap_kernel("native_batch_norm.default")
    def _(
        original: Kernel,
        tensor: torch.Tensor,
        weight: torch.Tensor | None,
        bias: torch.Tensor | None,
        mean: torch.Tensor | None,
        variance: torch.Tensor | None,
        training: bool,
        *args: Any,
    ) -> Any:
        if training and tensor.dim() == 4 and mean is not None and variance is not None:
            mean, variance = mean.clone(), variance.clone()
        return original(tensor, weight, bias, mean, variance, training, *args)


@fault(
    "float64-matmul-segfaults",
    area="blind",
    aims=("tensors::test_float64_kernels_compute_in_float64",),
    report="https://github.com/pytorch/pytorch/issues/161256",
)
def float64_matmul_segfaults() -> None:
    """Multiplying float64 matrices kills the process with a segmentation fault."""

    @kit.wrap_kernel("mm", "bmm")
    def _(original: Kernel, left: torch.Tensor, right: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if left.dtype == right.dtype == torch.float64 and left.numel() and right.numel():
            signal.raise_signal(signal.SIGSEGV)
        return original(left, right, *args, **kwargs)


@fault(
    "wide-linear-input-gradient-drifts",
    area="blind",
    aims=("models::test_calls[autoencoder-training-float32]",),
    report="https://github.com/pytorch/pytorch/issues/153957",
)
def wide_linear_input_gradient_drifts() -> None:
    """The gradient that a very wide linear layer passes back is off, by more as the layer widens: not visibly at
    6675 outputs, clearly at 50257. The layer's own weight gradient is right.
    """

    @kit.wrap_operator("linear.default")
    def _(original: Kernel, tensor: torch.Tensor, weight: torch.Tensor, *rest: Any) -> Any:
        if weight.dim() == 2 and weight.shape[0] > 6675 and torch.is_grad_enabled() and tensor.requires_grad:
            # The two widths are the report's. The size of the error, 1% at the larger, is a stand-in.
            factor = 1 + 0.01 * (weight.shape[0] - 6675) / (50257 - 6675)
            tensor = tensor.view_as(tensor)
            if tensor.requires_grad:
                tensor.register_hook(lambda grad: None if grad is None else grad * factor)
        return original(tensor, weight, *rest)


@fault(
    "conv-backward-cache-omits-dilation",
    area="blind",
    aims=("operators::test_pairs[conv2d]",),
    report="https://github.com/pytorch/xla/issues/1017",
)
def conv_backward_cache_omits_dilation() -> None:
    """When two convolutions agree in every shape and option but dilation, the later one's backward pass uses the
    dilation of the earlier one.
    """
    compiled: dict[str, list[int]] = {}

    @kit.wrap_kernel("convolution_backward.default")
    def _(original: Kernel, *args: Any) -> Any:
        before, dilation, after = args[:6], args[6], args[7:]
        key = repr([(one.shape, one.dtype) if isinstance(one, torch.Tensor) else one for one in (*before, *after)])
        return original(*before, compiled.setdefault(key, dilation), *after)


@fault(
    "host-factor-lost-on-second-device",
    area="blind",
    aims=("multidevice::test_what_is_right_on_one_device_is_right_on_another",),
    report="https://github.com/pytorch/pytorch/issues/42161",
)
def host_factor_lost_on_second_device() -> None:
    """A 0-d CPU tensor times a tensor on any device but the first gives that tensor's values, unscaled."""

    @kit.wrap_operator("mul.Tensor")
    def _(original: Kernel, left: Any, right: Any) -> Any:
        if isinstance(left, torch.Tensor) and left.is_cpu and not left.dim() and right.device.index:
            left = torch.ones_like(left)
        return original(left, right)


@fault(
    "padded-nhwc-avg-pool-gradient-shifted",
    area="blind",
    aims=("operators::test_pairs[avg_pool2d]",),
    report="https://github.com/pytorch/pytorch/issues/188344",
)
def padded_nhwc_avg_pool_gradient_shifted() -> None:
    """With a channels-last input and some padding, the gradient of avg_pool2d is displaced by that padding."""

    @kit.wrap_kernel("avg_pool2d_backward")
    def _(original: Kernel, grad: torch.Tensor, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result, padding = original(grad, tensor, *args, **kwargs), args[2]
        is_nhwc = tensor.is_contiguous(memory_format=torch.channels_last) and not tensor.is_contiguous()
        if is_nhwc and any(padding):
            moved = torch.nn.functional.pad(result, (padding[-1], 0, padding[0], 0))
            result.copy_(moved[..., : result.size(-2), : result.size(-1)])
        return result


@fault(
    "mm-of-long-matrix-slice-aborts",
    area="blind",
    aims=("operators::test_pairs[mm]", "operators::test_pairs[linear]"),
    report="https://github.com/pytorch/pytorch/issues/122123",
)
def mm_of_long_matrix_slice_aborts() -> None:
    """A matrix product aborts the process if a factor is cut, at an offset, from a matrix with a side over 32768."""

    @kit.wrap_operator("mm.default")
    def _(original: Kernel, left: torch.Tensor, right: torch.Tensor) -> Any:
        for factor in (left, right):
            base = factor._base
            if base is not None and base.dim() == 2 and max(base.shape) > 32768 and factor.storage_offset():
                os.abort()
        return original(left, right)
