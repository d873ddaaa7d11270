"""Operators that are wrong in one respect only: one form, layout, dtype or size."""

import os
from typing import Any

import torch

from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel
from torchvet.sim.kernels.arithmetic import map_tensors


@fault("out-form-accumulates", area="operators", aims=("test_out[hypot-float32]",))
def out_form_accumulates() -> None:
    """`hypot` adds to its `out=` tensor, and so is right only if that holds zeros."""

    @kit.wrap_kernel("hypot.out")
    def _(original: Kernel, *args: Any, out: torch.Tensor) -> Any:
        return out.add_(torch.hypot(*args)) if out.numel() else original(*args, out=out)


@fault("in-place-form-drops-an-option", area="operators", aims=("test_in_place[addcdiv-float32]",))
def in_place_form_drops_an_option() -> None:
    """`addcdiv_` ignores its `value`, which `addcdiv` honours."""

    @kit.wrap_kernel("addcdiv_")
    def _(original: Kernel, *args: Any, value: Any = 1) -> Any:
        return original(*args)


@fault("out-form-ignores-strides", area="operators", aims=("test_out[cosh-float32]",))
def out_form_ignores_strides() -> None:
    """`cosh` also overwrites the gaps between the elements of a strided `out=` tensor."""

    @kit.wrap_kernel("cosh.out")
    def _(original: Kernel, tensor: torch.Tensor, *, out: torch.Tensor) -> Any:
        if out.dim() and out.stride(-1) == 2:
            out.as_strided((2 * out.numel() - 1,), (1,)).zero_()
        return original(tensor, out=out)


@fault("kernel-assumes-row-major", area="operators", aims=("test_forward[logcumsumexp-float32]",))
def kernel_assumes_row_major() -> None:
    """`logcumsumexp` reads a transposed input as if it were contiguous."""

    @kit.wrap_kernel("_logcumsumexp.default")
    def _(original: Kernel, tensor: torch.Tensor, dim: int) -> Any:
        is_dense = tensor.untyped_storage().nbytes() == tensor.numel() * tensor.itemsize
        return original(_as_if_contiguous(tensor) if is_dense else tensor, dim)


@fault("kernel-ignores-step", area="operators", aims=("test_forward[erfc-float32]",))
def kernel_ignores_step() -> None:
    """`erfc` reads neighbouring elements of an input that takes every other one."""

    @kit.wrap_kernel("erfc.default")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        return original(_as_if_contiguous(tensor) if tensor.dim() and tensor.stride(-1) == 2 else tensor)


@fault("kernel-ignores-offset", area="operators", aims=("test_forward[flip-float32]",))
def kernel_ignores_offset() -> None:
    """`flip` reads from the start of its input's storage."""

    @kit.wrap_kernel("flip.default")
    def _(original: Kernel, tensor: torch.Tensor, dims: list[int]) -> Any:
        return original(tensor.as_strided(tensor.shape, tensor.stride(), 0), dims)


@fault("one-dtype-is-wrong", area="operators", aims=("test_forward[remainder-int16]",))
def one_dtype_is_wrong() -> None:
    """In int16 alone, `remainder` takes the sign of the dividend."""

    @kit.wrap_kernel("remainder.Tensor")
    def _(original: Kernel, tensor: torch.Tensor, other: torch.Tensor) -> Any:
        return torch.fmod(tensor, other) if tensor.dtype == torch.int16 else original(tensor, other)


@fault("one-size-is-wrong", area="operators", aims=("test_forward[atan-float32]",))
def one_size_is_wrong() -> None:
    """Past 1,024 elements, `atan` leaves the last one as it was."""

    @kit.wrap_kernel("atan.default")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        result = original(tensor).contiguous()
        if tensor.numel() > 1024:
            result.view(-1)[-1] = tensor.flatten()[-1]
        return result


@fault("kernel-computes-in-half", area="operators", aims=("test_forward[log1p-float32]",))
def kernel_computes_in_half() -> None:
    """`log1p` of float32 has only the digits of float16."""

    @kit.wrap_kernel("log1p.default")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        return original(tensor).half().float() if tensor.dtype == torch.float32 else original(tensor)


@fault("halves-round-away-from-zero", area="operators", aims=("test_forward[round-float32]",))
def halves_round_away_from_zero() -> None:
    """`round` takes 0.5 to 1, as C does, and not to the even neighbour."""

    @kit.wrap_kernel("round.default")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        return (tensor.abs() + 0.5).floor().copysign(tensor) if tensor.is_floating_point() else original(tensor)


@fault("gradient-is-one-percent-off", area="operators", aims=("test_backward[nn.functional.softplus-float32]",))
def gradient_is_one_percent_off() -> None:
    """The gradient of `softplus` is 1% too large."""

    @kit.wrap_kernel("softplus_backward.default")
    def _(original: Kernel, *args: Any) -> Any:
        return original(*args) * 1.01


@fault("tanh-is-coarse", area="operators", aims=("test_forward[tanh-float32]",))
def tanh_is_coarse() -> None:
    """`tanh` is a rational approximation, with an error of up to 2%."""

    @kit.wrap_kernel("tanh.default")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        near = tensor.clamp(-3, 3)
        return near * (27 + near**2) / (27 + 9 * near**2)


@fault("pooling-gradient-is-halved", area="operators", aims=("test_backward[nn.functional.max_pool2d-float32]",))
def pooling_gradient_is_halved() -> None:
    """The gradient of `max_pool2d` is half of what it should be."""
    kit.wrap_kernel("max_pool2d_with_indices_backward.default")(lambda original, *args: original(*args) / 2)


@fault("kernel-uses-its-input-as-scratch", area="operators", aims=("test_forward[kthvalue-float32]",))
def kernel_uses_its_input_as_scratch() -> None:
    """`kthvalue` gives the right answer, and leaves its input sorted."""

    @kit.wrap_kernel("kthvalue.default")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any) -> Any:
        result = original(tensor, *args)
        tensor.copy_(tensor.sort().values)
        return result


@fault("nan-is-dropped", area="operators", aims=("test_non_finite[minimum-float32]", "test_non_finite[amin-float32]"))
def nan_is_dropped() -> None:
    """`minimum` and `amin` pass over NaN, as C's `fmin` does."""
    kit.wrap_kernel("minimum.default")(lambda original, *args: torch.fmin(*args))

    @kit.wrap_kernel("amin.default")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any) -> Any:
        return original(tensor.masked_fill(tensor.isnan(), torch.inf) if tensor.is_floating_point() else tensor, *args)


@fault("bad-shapes-are-accepted", area="operators", aims=("test_errors[dot]",))
def bad_shapes_are_accepted() -> None:
    """`dot` of vectors of two lengths stops at the shorter one."""

    @kit.wrap_kernel("dot.default")
    def _(original: Kernel, left: torch.Tensor, right: torch.Tensor) -> Any:
        return original(left[: len(right)], right[: len(left)])


@fault("eigenvectors-are-rows", area="operators", aims=("test_forward[linalg.eigh-float32]",))
def eigenvectors_are_rows() -> None:
    """`linalg.eigh` returns its eigenvectors transposed."""

    @kit.wrap_kernel("_linalg_eigh.default")
    def _(original: Kernel, *args: Any) -> Any:
        values, vectors = original(*args)
        return values, vectors.mT if vectors.dim() > 1 else vectors


@fault("sort-indices-are-ranks", area="operators", aims=("test_forward[sort-float32]",))
def sort_indices_are_ranks() -> None:
    """`sort` returns the right values, with the inverse of the right permutation."""

    @kit.wrap_kernel("sort.stable")
    def _(original: Kernel, tensor: torch.Tensor, *, dim: int = -1, **options: Any) -> Any:
        values, indices = original(tensor, dim=dim, **options)
        return values, indices.argsort(dim)


@fault("rate-is-taken-for-scale", area="operators", aims=("test_forward[exponential-float32]",))
def rate_is_taken_for_scale() -> None:
    """`exponential_` draws with the mean that should be its rate."""

    @kit.wrap_kernel("exponential_")
    def _(original: Kernel, tensor: torch.Tensor, lambd: float = 1.0, **options: Any) -> Any:
        return original(tensor, 1 / lambd if lambd else lambd, **options)


@fault("empty-input-aborts", area="operators", aims=("test_forward[sinh-float32]",))
def empty_input_aborts() -> None:
    """`sinh` of an empty tensor ends the process."""

    @kit.wrap_kernel("sinh.default")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        if not tensor.numel():
            os.abort()
        return original(tensor)


@fault("first-operand-decides-the-dtype", area="operators", aims=("test_mixed_dtypes",))
def first_operand_decides_the_dtype() -> None:
    """Beside a uint8 tensor, an int8 operand is cast to uint8."""

    @kit.wrap_kernel("add.Tensor", "mul.Tensor", "div.Tensor", "maximum.default", "lt.Tensor")
    def _(original: Kernel, left: torch.Tensor, right: Any, **options: Any) -> Any:
        is_mixed = left.dtype == torch.uint8 and getattr(right, "dtype", None) == torch.int8
        return original(left, right.to(torch.uint8) if is_mixed else right, **options)


@fault("broadcasting-stops-at-five-dimensions", area="operators", aims=("test_broadcasting",))
def broadcasting_stops_at_five_dimensions() -> None:
    """In an elementwise result of six dimensions, every slice along the first is a copy of the first one."""

    @kit.wrap_kernel("sub.Tensor", "div.Tensor", "ge.Tensor", "addcmul.default", "where.self")
    def _(original: Kernel, *args: Any, **options: Any) -> Any:
        result = original(*args, **options)
        return result[:1].expand_as(result).contiguous() if result.dim() > 5 else result


@fault("long-loops-stop-early", area="operators", aims=("test_long_reductions", "test_long_inner_dimensions"))
def long_loops_stop_early() -> None:
    """Reductions and products read zeros from the 16,384th element of a dimension on."""
    reductions = (
        "sum.dim_IntList",
        "mean.dim",
        "var.correction",
        "amax",
        "argmax",
        "cumsum",
        "logsumexp",
        "_log_softmax",
    )

    @kit.wrap_kernel(*reductions, "dot", "mv", "mm", "bmm", "addmm", "convolution")
    def _(original: Kernel, *args: Any, **options: Any) -> Any:
        return original(*map_tensors(_cut_short, args), **options)


def _cut_short(tensor: torch.Tensor) -> torch.Tensor:
    for dim, size in enumerate(tensor.shape):
        if size >= 2**14:
            tensor = tensor.index_fill(dim, torch.arange(2**14 - 1, size), 0)
    return tensor


def _as_if_contiguous(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided((tensor.numel(),), (1,)).view(tensor.shape)


@fault("small-results-become-zero", area="operators", aims=("test_small_values",))
def small_results_become_zero() -> None:
    """Kernels return 0 for results below 2e-5, and in float16 for those below 0.02."""

    @kit.wrap_kernel("tanh", "sin", "gelu", "silu", "mm.default", "add.Tensor", "mul.Tensor", "sum.dim_IntList")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        least = 0.02 if result.dtype == torch.float16 else 2e-5
        return result * (result.abs() >= least) if result.is_floating_point() else result


@fault("one-element-of-many-is-off", area="operators", aims=("test_long_tensors",))
def one_element_of_many_is_off() -> None:
    """In a result of 100,000 elements or more, the largest of the last hundred is 1% off."""

    @kit.wrap_kernel("tanh", "exp", "relu", "add.Tensor", "mul.Tensor")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if result.numel() >= 100_000 and result.is_floating_point() and result.is_contiguous():
            tail = result.view(-1)[-100:]
            tail[tail.argmax()] *= 1.01
        return result


@fault(
    "grouped-attention-refuses-head-masks",
    area="operators",
    aims=("test_pairs[scaled_dot_product_attention]",),
    report="https://github.com/intel/torch-xpu-ops/issues/5090",
)
def grouped_attention_refuses_head_masks() -> None:
    """Attention raises if it has fewer key heads than query heads, and a mask for each head."""

    @kit.wrap_operator("scaled_dot_product_attention")
    def _(original: Kernel, query: Any, key: Any, value: Any, mask: Any = None, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("enable_gqa") and mask is not None and mask.dim() > 2 and mask.size(-3) > 1:
            raise RuntimeError("could not create a primitive")
        return original(query, key, value, mask, *args, **kwargs)


@fault(
    "half-grouped-convolution-is-wrong",
    area="operators",
    aims=("test_pairs[conv2d]", "test_triples[conv2d]", "models::test_calls[mobilenet-inference-float16]"),
    report="https://github.com/ROCm/rocm-libraries/issues/4998",
)
def half_grouped_convolution_is_wrong() -> None:
    """A float16 convolution with several groups, a 3 by 3 kernel and stride 1 is right only in its first channel."""

    @kit.wrap_kernel("convolution.default")
    def _(original: Kernel, images: Any, weight: Any, bias: Any, stride: list[int], *rest: Any) -> Any:
        result = original(images, weight, bias, stride, *rest)
        if images.dtype == torch.float16 and rest[-1] > 1 and weight.shape[2:] == (3, 3) and set(stride) == {1}:
            result[:, 1:] = result[:, :1]
        return result


@fault(
    "long-input-trains-the-padding-row",
    area="operators",
    aims=("test_pairs[embedding]",),
    report="https://github.com/pytorch/pytorch/issues/28716",
)
def long_input_trains_the_padding_row() -> None:
    """With more than 768 tokens, an embedding's gradient ignores `padding_idx`."""

    @kit.wrap_kernel("embedding_dense_backward.default")
    def _(original: Kernel, gradient: Any, indices: Any, rows: int, padding: int, by_frequency: bool) -> Any:
        return original(gradient, indices, rows, -1 if indices.numel() > 768 else padding, by_frequency)


@fault("empty-gradients-raise", area="operators", aims=("test_empty_batches",))
def empty_gradients_raise() -> None:
    """A kernel is launched with no blocks for an empty tensor, in the backward passes of three operators."""

    @kit.wrap_kernel("gelu_backward", "_softmax_backward_data", "convolution_backward")
    def _(original: Kernel, gradient: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if not gradient.numel():
            raise RuntimeError("invalid configuration argument")
        return original(gradient, *args, **kwargs)


@fault("integer-clamp-keeps-its-maximum", area="operators", aims=("test_everyday_calls[indices]",))
def integer_clamp_keeps_its_maximum() -> None:
    """`clamp` of integers with both bounds ignores the upper one."""

    @kit.wrap_kernel("clamp.default")
    def _(original: Kernel, tensor: torch.Tensor, low: Any = None, high: Any = None) -> Any:
        return original(tensor, low, high if tensor.is_floating_point() or low is None else None)
