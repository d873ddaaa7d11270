"""Round 2: public reports that were planted with no knowledge of the checks."""

import os
import sys
import weakref
from functools import partial
from typing import Any

import torch

from torchvet.sim import devices, timeline
from torchvet.sim.allocator import Allocator
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel
from torchvet.sim.launch import Launch


@fault(
    "unique-reads-through-slice-gaps",
    area="blind",
    aims=("operators::test_pairs[searching]",),
    report="https://github.com/pytorch/pytorch/issues/58959",
)
def unique_reads_through_slice_gaps() -> None:
    """Given a slice with gaps, such as a matrix column, unique reads consecutive elements of the storage."""

    @kit.wrap_kernel("_unique.default", "_unique2.default")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        span = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
        if 0 < tensor.numel() < span:
            tensor = tensor.as_strided((tensor.numel(),), (1,)).view(tensor.shape)
        return original(tensor, *args, **kwargs)


@fault(
    "bce-loss-leaks-host-memory",
    area="blind",
    aims=("leaks::test_no_layer_leaks[losses-host]",),
    report="https://github.com/ROCm/pytorch/issues/594",
)
def bce_loss_leaks_host_memory() -> None:
    """Each call of binary cross entropy loses about 12 KiB of host memory."""

    @kit.wrap_kernel("binary_cross_entropy")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        kit.leak_host_memory(12 * 1024)
        return original(*args, **kwargs)


@fault(
    "lstm-state-only-backward-raises",
    area="blind",
    aims=("operators::test_pairs[lstm]",),
    report="https://github.com/pytorch/pytorch/issues/96416",
)
def lstm_state_only_backward_raises() -> None:
    """An LSTM's backward pass raises if the loss depends on its final states but not on its output sequence."""

    def require_output_gradient(grads: tuple[torch.Tensor | None, ...]) -> None:
        if grads[0] is None:
            raise RuntimeError("the gradient of the LSTM's output is an undefined tensor")

    @kit.wrap_operator("lstm.input")
    def _(original: Kernel, *args: Any) -> Any:
        results = original(*args)
        if not results[0].requires_grad:
            return results
        # One autograd node for all three results, which sees which of them got a gradient.
        pieces = torch.cat([one.flatten() for one in results]).split([one.numel() for one in results])
        pieces[0].grad_fn.register_prehook(require_output_gradient)
        return tuple(
            torch.empty_like(one).copy_(piece.view(one.shape)) for one, piece in zip(results, pieces, strict=True)
        )


@fault(
    "eigvals-raises-on-real-matrix",
    area="blind",
    aims=("operators::test_forward[linalg.eigvals-float32]",),
    report="https://github.com/intel/intel-extension-for-pytorch/issues/566",
)
def eigvals_raises_on_real_matrix() -> None:
    """Asking for only the eigenvalues of a real matrix raises a complaint about tensors on two devices."""

    @kit.wrap_operator("linalg_eigvals.default")
    def _(original: Kernel, matrix: torch.Tensor) -> Any:
        if matrix.is_floating_point():
            raise RuntimeError(f"Expected all tensors to be on the same device, but found {matrix.device} and cpu")
        return original(matrix)


@fault(
    "mm-of-expanded-zeroes-rows",
    area="blind",
    aims=("operators::test_pairs[mm]",),
    report="https://github.com/pytorch/pytorch/issues/180201",
)
def mm_of_expanded_zeroes_rows() -> None:
    """A matrix product with an expanded factor, such as the gradient of a sum, fills one row in 16 and leaves the
    others zero. A dense factor of the same values gives the right result.
    """

    # The stride and the 16 are from the fix, pull request 180236.
    @kit.wrap_kernel("mm.default")
    def _(original: Kernel, left: torch.Tensor, right: torch.Tensor) -> Any:
        result = original(left, right)
        if any(one.stride(dim) == 0 and one.shape[dim] > 1 for one in (left, right) for dim in (0, 1)):
            for start in range(1, 16):
                result[start::16] = 0
        return result


@fault(
    "batch-norm-raises-on-2d-input",
    area="blind",
    aims=("operators::test_pairs[batch_norm]",),
    report="https://github.com/microsoft/DirectML/issues/306",
)
def batch_norm_raises_on_2d_input() -> None:
    """Batch normalization raises when its input is a plain matrix of samples by features."""

    @kit.wrap_kernel("native_batch_norm.default")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if tensor.dim() == 2:
            raise RuntimeError("sim: the driver could not create the operator")
        return original(tensor, *args, **kwargs)


@fault("empty-cache-spoils-queued-index-add", area="blind", report="https://github.com/pytorch/pytorch/issues/197520")
def empty_cache_spoils_queued_index_add() -> None:
    """Emptying the cache turns the result of a queued `index_add_` into NaN, if that ends a heavy chain which the
    host has not waited for: at least 160 kernels, and over 2**23 elements to add."""
    queued = 0
    at_risk: list[weakref.ref[torch.Tensor]] = []

    @kit.wrap(Launch, "__init__")
    def _(original: Kernel, launch: Launch, index: int) -> None:
        nonlocal queued
        queued += 1
        original(launch, index)

    @kit.wrap(timeline, "complete")
    def _(original: Kernel, position: timeline.Clock) -> None:
        nonlocal queued
        queued = 0
        at_risk.clear()
        original(position)

    @kit.wrap_operator("index_add_.default")
    def _(original: Kernel, target: torch.Tensor, dim: int, index: Any, source: torch.Tensor, **kwargs: Any) -> Any:
        result = original(target, dim, index, source, **kwargs)
        if queued >= 160 and source.numel() > 2**23 and target.is_floating_point():
            at_risk.append(weakref.ref(target))
        return result

    @kit.wrap(kit.device_module(), "empty_cache")
    def _(original: Kernel) -> None:
        while at_risk:
            if (target := at_risk.pop()()) is not None:
                kit.host_view(target).fill_(torch.nan)
        original()


@fault(
    "oom-is-a-driver-error-by-default",
    area="blind",
    aims=("memory::test_an_impossible_request_raises_and_does_no_harm",),
    report="https://github.com/pytorch/pytorch/issues/177714",
)
def oom_is_a_driver_error_by_default() -> None:
    """Running out of device memory raises a plain RuntimeError of the driver, not torch.OutOfMemoryError,
    unless a memory fraction has been set before, even one of 1.0."""
    limited: set[int] = set()

    @kit.wrap(kit.device_module(), "set_per_process_memory_fraction")
    def _(original: Kernel, fraction: float, device: devices.DeviceLike = None) -> None:
        original(fraction, device)
        limited.add(devices.index_of(device))

    @kit.wrap(Allocator, "out_of_memory")
    def _(original: Kernel, allocator: Allocator, request: str) -> Any:
        if allocator.index in limited:
            return original(allocator, request)
        return RuntimeError("sim backend failed with error: RESULT_ERROR_OUT_OF_RESOURCES")


@fault("fft-round-trip-gradient-is-input", area="blind", report="https://github.com/pytorch/pytorch/issues/109448")
def fft_round_trip_gradient_is_input() -> None:
    """If a backward pass starts at ifft(fft(x)) and x has no gradient yet, x.grad ends up holding x's values."""

    @kit.wrap(torch.autograd, "backward")
    def _(original: Kernel, tensors: Any, *args: Any, **kwargs: Any) -> Any:
        victims = []
        for root in tensors if isinstance(tensors, list | tuple) else (tensors,):
            last: Any = getattr(root, "grad_fn", None)
            if type(last).__name__ != "FftC2CBackward0" or root.device.type != "sim" or last._saved_forward:
                continue
            first = last.next_functions[0][0]
            if type(first).__name__ in ("FftC2CBackward0", "FftR2CBackward0"):
                leaf = getattr(first.next_functions[0][0], "variable", None)
                if leaf is not None and leaf.grad is None and getattr(first, "_saved_forward", True):
                    victims.append(leaf)
        original(tensors, *args, **kwargs)
        for leaf in victims:
            if leaf.grad is not None:
                leaf.grad = leaf.detach().clone()


@fault(
    "gradients-explode-after-batch-change",
    area="blind",
    aims=("operators::test_pairs[linear]",),
    report="https://github.com/pytorch/pytorch/issues/177116",
)
def gradients_explode_after_batch_change() -> None:
    """A linear layer's weight gradient is thousands of times too large when batch times sequence length is over
    32768 and an earlier backward pass had another batch size. The forward pass is right.
    """
    earlier: set[int] = set()

    def spoil(rows: int, grad: torch.Tensor | None) -> torch.Tensor | None:
        earlier.add(rows)
        return grad * 1e4 if grad is not None and rows > 32768 and len(earlier) > 1 else grad

    @kit.wrap_operator("linear.default")
    def _(original: Kernel, tensor: torch.Tensor, weight: torch.Tensor, *rest: Any) -> Any:
        if torch.is_grad_enabled() and weight.requires_grad:
            weight = weight.view_as(weight)
            if weight.requires_grad:
                weight.register_hook(partial(spoil, tensor.shape[:-1].numel()))
        return original(tensor, weight, *rest)


@fault(
    "cat-raises-on-float16-with-float32",
    area="blind",
    aims=("operators::test_pairs[cat]",),
    report="https://github.com/microsoft/DirectML/issues/385",
)
def cat_raises_on_float16_with_float32() -> None:
    """Concatenating float16 and float32 tensors raises an error with no message, where it should promote."""

    @kit.wrap_kernel("cat")
    def _(original: Kernel, parts: list[torch.Tensor], *args: Any, **kwargs: Any) -> Any:
        if {torch.float16, torch.float32} <= {part.dtype for part in parts}:
            raise RuntimeError
        return original(parts, *args, **kwargs)


@fault(
    "new-axis-on-element-loses-value",
    area="blind",
    aims=("operators::test_pairs[views]",),
    report="https://github.com/pytorch/pytorch/issues/85592",
)
def new_axis_on_element_loses_value() -> None:
    """One element of a floating-point tensor, other than the first, reads as zero once it is given a new axis.
    A clone of the element keeps its value.
    """

    # The zero is from issue 84364, which the same pull request, 85934, fixed.
    @kit.wrap_operator("unsqueeze.default")
    def _(original: Kernel, tensor: torch.Tensor, dim: int) -> Any:
        result = original(tensor, dim)
        if not tensor.dim() and tensor.storage_offset() and tensor.is_floating_point():
            return torch.zeros_like(result)
        return result


@fault(
    "cumsum-raises-on-int32",
    area="blind",
    aims=("operators::test_pairs[cumsum]",),
    report="https://github.com/microsoft/DirectML/issues/343",
)
def cumsum_raises_on_int32() -> None:
    """The cumulative sum of an int32 tensor raises an error with no message. It works for int64."""

    @kit.wrap_kernel("cumsum")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if tensor.dtype == torch.int32:
            raise RuntimeError
        return original(tensor, *args, **kwargs)


@fault(
    "adaptive-avg-pool3d-gradient-wrong",
    area="blind",
    aims=("operators::test_pairs[adaptive_avg_pool]",),
    report="https://github.com/pytorch/pytorch/issues/60524",
)
def adaptive_avg_pool3d_gradient_wrong() -> None:
    """3-d adaptive average pooling has the right output, but hands its gradient to the wrong input cells."""

    @kit.wrap_kernel("_adaptive_avg_pool3d_backward.default")
    def _(original: Kernel, grad: torch.Tensor, tensor: torch.Tensor) -> Any:
        result = original(grad, tensor)
        return result.copy_(result.roll(1, -1))


@fault(
    "masked-attention-aborts-past-tile",
    area="blind",
    aims=("operators::test_pairs[scaled_dot_product_attention]",),
    report="https://github.com/uxlfoundation/oneDNN/issues/5933",
)
def masked_attention_aborts_past_tile() -> None:
    """Attention kills the process when heads are 64 wide, there are over 16 queries and over 128 keys, and the
    mask has four dimensions and is shared by the heads."""

    @kit.wrap_operator("scaled_dot_product_attention.default")
    def _(
        original: Kernel,
        query: torch.Tensor,
        key: torch.Tensor,
        value: torch.Tensor,
        mask: torch.Tensor | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        if mask is not None and mask.dim() == 4 and torch._C._get_overrideable_sdp_enabled():
            queries, keys = query.shape[-2], key.shape[-2]
            if query.shape[-1] == 64 and queries > 16 and keys > 128 and mask.shape[1:] == (1, queries, keys):
                print("sim: page fault, the device is lost", file=sys.stderr, flush=True)
                os.abort()
        return original(query, key, value, mask, *args, **kwargs)
