"""Where a sound NVIDIA card departs from the CPU, by torch's source. None of it may cost a device a check."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from torchvet.sim.internals.dispatch import Kernel

_LOOKUPS = ("index", "index_select", "embedding", "gather")
# Set by an index that is out of range. As after a device-side assert, no later kernel runs.
_failed_assertions: list[str] = []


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
