"""Round 3: public reports that were planted with no knowledge of the checks."""

import random
import signal
from functools import partial
from typing import Any

import torch

from torchvet.sim import copies
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel


@fault(
    "unsafe-chunk-product-wrong",
    area="blind",
    aims=(
        "operators::test_pairs[gru]",
        "operators::test_pairs[lstm]",
        "operators::test_forward[unsafe_chunk-float32]",
        "training::test_every_layer_is_right[recurrent]",
    ),
    report="https://github.com/pytorch/pytorch/issues/91065",
)
def unsafe_chunk_product_wrong() -> None:
    """The product of two pieces from `unsafe_chunk` is wrong. That of two pieces from `chunk` is right."""

    @kit.wrap_operator("unsafe_chunk.default")
    def _(original: Kernel, *args: Any) -> Any:
        pieces = original(*args)
        for piece in pieces:
            piece._is_unsafe_chunk = True
        return pieces

    @kit.wrap_operator("mul.Tensor")
    def _(original: Kernel, *factors: Any) -> Any:
        if all(hasattr(factor, "_is_unsafe_chunk") for factor in factors):
            factors = tuple(factor.as_strided(factor.shape, factor.stride(), 0) for factor in factors)
        return original(*factors)


@fault(
    "one-channel-batch-norm-grad-shape",
    area="blind",
    aims=("operators::test_pairs[batch_norm]",),
    report="https://github.com/microsoft/DirectML/issues/701",
)
def one_channel_batch_norm_grad_shape() -> None:
    """With a single channel, batch normalization gives its weight a gradient of no dimensions, so backward raises."""

    @kit.wrap_kernel("native_batch_norm_backward.default")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        for_input, for_weight, for_bias = original(*args, **kwargs)
        if for_weight is not None and for_weight.shape == (1,):
            for_weight = for_weight.squeeze()
        return for_input, for_weight, for_bias


@fault(
    "pow-of-empty-tensor-raises",
    area="blind",
    aims=("operators::test_empty_batches[elementwise]",),
    report="https://github.com/flagos-ai/Torch-FL/issues/214",
)
def pow_of_empty_tensor_raises() -> None:
    """Raising a tensor with no elements to a power, or squaring it, fails with an error."""

    @kit.wrap_kernel("pow")
    def _(original: Kernel, base: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(base, torch.Tensor) and not base.numel():
            raise RuntimeError("sim: the pow kernel returned status NOT_SUPPORTED")
        return original(base, *args, **kwargs)


@fault(
    "unreduced-cross-entropy-zero-grad",
    area="blind",
    aims=("operators::test_pairs[cross_entropy]",),
    report="https://github.com/microsoft/DirectML/issues/739",
)
def unreduced_cross_entropy_zero_grad() -> None:
    """Cross entropy with no reduction gives the right losses, but their gradient is zero everywhere."""

    @kit.wrap_kernel("nll_loss_backward.default")
    def _(original: Kernel, *args: Any) -> Any:
        gradient, reduction = original(*args), args[4]
        return gradient.zero_() if reduction == 0 else gradient


@fault(
    "unbatched-linear-backward-raises",
    area="blind",
    aims=("operators::test_pairs[linear]",),
    report="https://github.com/pytorch/pytorch/issues/79784",
)
def unbatched_linear_backward_raises() -> None:
    """The backward pass raises IndexError if a linear layer was given a vector with no batch dimension."""

    def refuse(grad: torch.Tensor) -> None:
        raise IndexError("Dimension out of range")

    @kit.wrap_operator("linear.default")
    def _(original: Kernel, tensor: torch.Tensor, *rest: Any) -> Any:
        result = original(tensor, *rest)
        if tensor.dim() == 1 and result.requires_grad:
            result.register_hook(refuse)
        return result


@fault(
    "upload-to-column-ignores-strides",
    area="blind",
    aims=("operators::test_pairs[copy_]",),
    report="https://github.com/pytorch/pytorch/issues/86975",
)
def upload_to_column_ignores_strides() -> None:
    """CPU values assigned to a device view with gaps, such as part of a column, land side by side from the view's
    first element. Values from the device land where they should.
    """

    @kit.wrap(copies, "upload")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> Any:
        span = 1 + sum((length - 1) * step for length, step in zip(target.shape, target.stride(), strict=True))
        if source.dim() and 0 < target.numel() < span:
            target = target.as_strided((target.numel(),), (1,)).view(target.shape)
        return original(target, source, non_blocking)


@fault(
    "activation-shapes-leak-host-memory",
    area="blind",
    aims=("leaks::test_what_is_kept_for_each_novelty_is_bounded[shape-host]",),
    report="https://github.com/pytorch/pytorch/issues/181213",
)
def activation_shapes_leak_host_memory() -> None:
    """GELU, softmax and attention keep some host memory for each new input shape, so inference on varying lengths
    grows the process without bound. The device's counters stay flat, and emptying its cache frees none of it.
    """
    seen: set[tuple[Any, ...]] = set()

    def remember(name: str, original: Kernel, *args: Any, **kwargs: Any) -> Any:
        key = (name, *((one.dtype, one.shape) for one in args if isinstance(one, torch.Tensor)))
        if key not in seen:
            seen.add(key)
            kit.leak_host_memory(55_000)  # the figure for one entry in pyg-team/pytorch_geometric, pull request 10689
        return original(*args, **kwargs)

    for name in ("gelu.default", "_softmax.default", "scaled_dot_product_attention.default"):
        kit.wrap_operator(name)(partial(remember, name))


@fault(
    "whole-tensor-all-any-always-true",
    area="blind",
    aims=("operators::test_pairs[all]",),
    report="https://github.com/pytorch/pytorch/issues/99721",
)
def whole_tensor_all_any_always_true() -> None:
    """Over a whole tensor, all and any answer True whatever the elements are."""

    @kit.wrap_kernel("all.default", "any.default")
    def _(original: Kernel, tensor: torch.Tensor) -> Any:
        return original(tensor).fill_(True)


@fault(
    "bfloat16-conv2d-segfaults",
    area="blind",
    aims=("operators::test_pairs[conv2d]",),
    report="https://github.com/pytorch/pytorch/issues/194447",
)
def bfloat16_conv2d_segfaults() -> None:
    """A 2-d convolution in bfloat16 kills the process with a segmentation fault. Matrix products are spared."""

    @kit.wrap_kernel("convolution.default")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        is_transposed = args[5]
        if tensor.dtype == torch.bfloat16 and tensor.dim() == 4 and not is_transposed and tensor.numel():
            signal.raise_signal(signal.SIGSEGV)
        return original(tensor, *args, **kwargs)


@fault(
    "rshift-by-0d-tensor-raises",
    area="blind",
    aims=("operators::test_pairs[integer-arithmetic]", "operators::test_forward[bitwise_right_shift-int64]"),
    report="https://github.com/triton-lang/triton-ascend/issues/472",
)
def rshift_by_0d_tensor_raises() -> None:
    """A right shift fails with a kernel error when its count is a 0-d int64 tensor on the device."""

    @kit.wrap_operator("__rshift__.Tensor", "bitwise_right_shift.Tensor")
    def _(original: Kernel, tensor: Any, count: Any) -> Any:
        if isinstance(count, torch.Tensor) and not count.is_cpu and not count.dim() and count.dtype == torch.int64:
            raise RuntimeError("sim: the shift kernel stopped abnormally, code 507018")
        return original(tensor, count)


@fault(
    "solve-gradients-wrong",
    area="blind",
    aims=("operators::test_backward[linalg.solve-float32]",),
    report="https://github.com/pytorch/pytorch/issues/175192",
)
def solve_gradients_wrong() -> None:
    """`linalg.solve` gives the right solution, but wrong gradients for the matrix and for the right-hand side."""

    @kit.wrap_kernel("linalg_lu_solve.default")
    def _(original: Kernel, *args: Any, adjoint: bool = False, **options: Any) -> Any:
        node = torch._C._current_autograd_node()
        if node is not None and node.name().startswith("LinalgSolve"):
            adjoint = not adjoint
        return original(*args, adjoint=adjoint, **options)


@fault(
    "large-half-matmul-is-garbage",
    area="blind",
    aims=("operators::test_pairs[mm]",),
    report="https://github.com/intel/compute-runtime/issues/1001",
)
def large_half_matmul_is_garbage() -> None:
    """A matrix product with at least the work of two 512 by 512 matrices gives NaN in float16, and values near
    1e38 in bfloat16. Smaller products and float32 are right."""

    @kit.wrap_kernel("mm.default", "bmm.default", "addmm.default")
    def _(original: Kernel, *args: torch.Tensor, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        work = result.shape[-2] * result.shape[-1] * args[-1].shape[-2]
        if result.dtype in (torch.float16, torch.bfloat16) and work >= 512**3:
            result.fill_(torch.nan if result.dtype == torch.float16 else 1e38)
        return result


@fault(
    "float16-bmm-wrong-at-odd-offset",
    area="blind",
    aims=("operators::test_pairs[bmm]", "operators::test_pairs[matmul]"),
    report="https://github.com/intel/torch-xpu-ops/issues/1656",
)
def float16_bmm_wrong_at_odd_offset() -> None:
    """A batched float16 product gives wrong values when an operand starts at an odd storage offset.
    The report shows only the offset 997, which is taken here to stand for the odd ones."""

    @kit.wrap_kernel("bmm.default")
    def _(original: Kernel, *operands: torch.Tensor) -> Any:
        if operands[0].dtype != torch.float16:
            return original(*operands)
        return original(*(one.as_strided(one.shape, one.stride(), one.storage_offset() & ~1) for one in operands))


@fault(
    "float64-matmul-in-float32",
    area="blind",
    aims=("operators::test_pairs[mm]",),
    report="https://github.com/microsoft/DirectML/issues/398",
)
def float64_matmul_in_float32() -> None:
    """A product of float64 matrices comes back as float64, but is only as accurate as one in float32."""

    @kit.wrap_kernel("mm.default", "bmm.default")
    def _(original: Kernel, left: torch.Tensor, right: torch.Tensor) -> Any:
        if left.dtype == right.dtype == torch.float64:
            return original(left.float(), right.float()).double()
        return original(left, right)


@fault(
    "half-attention-rare-nan-row",
    area="blind",
    aims=("operators::test_pairs[scaled_dot_product_attention]",),
    report="https://github.com/pytorch/pytorch/issues/192158",
)
def half_attention_rare_nan_row() -> None:
    """About 17 in 20,000 calls of attention in float16 or bfloat16 return a row of NaN for finite inputs.
    It never happens when the math backend is selected."""
    luck = random.Random(192158)

    @kit.wrap_operator("scaled_dot_product_attention.default")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        is_fused = result.dtype in (torch.float16, torch.bfloat16) and torch._C._get_overrideable_sdp_enabled()
        if is_fused and result.numel() and luck.random() < 17 / 20_000:
            result = result.clone()
            result[tuple(luck.randrange(size) for size in result.shape[:-1])] = torch.nan
        return result
