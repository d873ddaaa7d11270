"""How a sound GPU's arithmetic differs from the CPU's. Each function adapts one kernel, or returns it as it is."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx.node import map_aggregate
from torch.nn import functional

from torchvet.sim.internals import dispatch
from torchvet.sim.internals.dispatch import Kernel

_HALVES = (torch.float16, torch.bfloat16)
# The positions of the arguments that are multiplied together.
_MATRIX_FACTORS = {"mm": (0, 1), "bmm": (0, 1), "addmm": (1, 2), "baddbmm": (1, 2), "addbmm": (1, 2)}
_FACTORS = {**_MATRIX_FACTORS, "convolution": (0, 1), "convolution_backward": (0, 1, 2)}
_TF32_DROPPED_BITS = 13
_LOOKUPS = ("index", "index_select", "embedding", "gather")
# Set by an index that is out of range. As after a device-side assert, no later kernel runs.
_failed_assertions: list[str] = []


def _family(name: str) -> str:
    return name.partition(".")[0].removesuffix("_")


def map_tensors(change: Callable[[torch.Tensor], torch.Tensor], value: Any) -> Any:
    # Not pytree, which leaves a reference cycle at each call: the device would seem to leak without the collector.
    return map_aggregate(value, lambda one: change(one) if isinstance(one, torch.Tensor) else one)


def widened(name: str, kernel: Kernel) -> Kernel:
    """Compute half precision in float32: for products, at which the CPU is slow, and where it has no kernel."""
    if dispatch.signature(name).written:
        return kernel

    def in_float32(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        half = args[0].dtype
        wide = map_tensors(lambda tensor: tensor.float() if tensor.dtype == half else tensor, args)
        result = kernel(*wide, **kwargs)
        return map_tensors(lambda tensor: tensor.to(half) if tensor.dtype == torch.float32 else tensor, result)

    def product(*args: Any, **kwargs: Any) -> Any:
        dtypes = {arg.dtype for arg in args if isinstance(arg, torch.Tensor)}
        all_half = len(dtypes) == 1 and args[0].dtype in _HALVES
        return in_float32(args, kwargs) if all_half else kernel(*args, **kwargs)

    def other(*args: Any, **kwargs: Any) -> Any:
        try:
            return kernel(*args, **kwargs)
        except NotImplementedError:
            if not args or getattr(args[0], "dtype", None) not in _HALVES:
                raise
        return in_float32(args, kwargs)

    # The CPU divides this pool's sum by a count in half precision, which overflows.
    return product if name in (*_FACTORS, "_adaptive_avg_pool3d") else other


def round_mantissa(tensor: torch.Tensor, dropped_bits: int = _TF32_DROPPED_BITS) -> torch.Tensor:
    """Round float32 values to a shorter mantissa. Other dtypes are left alone."""
    if tensor.dtype != torch.float32:
        return tensor
    bits = tensor.resolve_neg().view(torch.int32)
    rounded = ((bits + (1 << dropped_bits - 1)) & -(1 << dropped_bits)).view(torch.float32)
    return torch.where(tensor.isfinite() & rounded.isfinite(), rounded, tensor)


def with_tf32_inputs(name: str, kernel: Kernel) -> Kernel:
    factors = _FACTORS.get(_family(name))
    if factors is None:
        return kernel
    return lambda *args, **kwargs: kernel(
        *(round_mantissa(arg) if place in factors else arg for place, arg in enumerate(args)), **kwargs
    )


def reordered(name: str, kernel: Kernel) -> Kernel:
    """Add up from the last term to the first."""

    def product(*args: Any, **kwargs: Any) -> Any:
        left, right = _MATRIX_FACTORS[_family(name)]
        if min(args[left].dim(), args[right].dim()) < 2:
            return kernel(*args, **kwargs)  # for its error message
        return kernel(*args[:left], args[left].flip(-1), args[right].flip(-2), *args[right + 1 :], **kwargs)

    def reduction(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if tensor.is_floating_point() and tensor.dim():
            tensor = tensor.flip(args[0] if args and args[0] else list(range(tensor.dim())))
        return kernel(tensor, *args, **kwargs)

    if _family(name) in _MATRIX_FACTORS:
        return product
    return reduction if _family(name) in ("sum", "mean", "nansum") else kernel


def adapted(name: str, kernel: Kernel) -> Kernel:
    family = name.partition(".")[0]
    if family == "_transformer_encoder_layer_fwd":
        kernel = _encoder_layer

    def run(*args: Any, **kwargs: Any) -> Any:
        if _failed_assertions:
            raise RuntimeError("sim error: device-side assert triggered")
        _require_support(family, args, kwargs)
        try:
            return kernel(*args, **kwargs)
        except (IndexError, RuntimeError) as error:
            if family in _LOOKUPS and re.search("out of range in self|out of bounds for dim", str(error)):
                _failed_assertions.append(name)
            raise

    return run


def _require_support(family: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if family == "convolution" and not (args[0].is_floating_point() or args[0].is_complex()):
        raise RuntimeError("GET was unable to find an engine to execute this computation")
    if family in ("_scaled_mm", "_scaled_mm_v2") and (args[0].stride(1), args[1].stride(0)) != (1, 1):
        raise RuntimeError("fp8 products need a row-major and a column-major matrix")
    if family == "linalg_lstsq" and kwargs.get("driver") not in (None, "gels"):
        raise RuntimeError("torch.linalg.lstsq: `driver` other than `gels` is not supported on sim")


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """The fused layer, whose GELU is the tanh form."""
    attention, (use_gelu, norm_first, eps), norms, linears = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def norm(values: Tensor, number: int) -> Tensor:
        return functional.layer_norm(values, (width,), norms[2 * number], norms[2 * number + 1], eps)

    inner = norm(x, 0) if norm_first else x
    attend = torch.ops.aten._native_multi_head_attention
    x = x + attend(inner, inner, inner, width, heads, *attention, mask, False, True, mask_type)[0]
    x, inner = (x, norm(x, 1)) if norm_first else (norm(x, 0),) * 2
    hidden = functional.linear(inner, *linears[:2])
    x = x + functional.linear(functional.gelu(hidden, approximate="tanh") if use_gelu else hidden.relu(), *linears[2:])
    return x if norm_first else norm(x, 1)
