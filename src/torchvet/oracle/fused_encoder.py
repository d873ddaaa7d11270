"""The second right answer of torch's fused encoder layer.

In eval mode and without gradients, `nn.TransformerEncoderLayer` is one operator. On CUDA that operator uses the tanh
form of GELU, and on the CPU the exact form. A device may give either.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._python_dispatch import TorchDispatchMode

OPERATOR = torch.ops.aten._transformer_encoder_layer_fwd.default


class TanhGelu(TorchDispatchMode):
    """Inside, the fused layer uses the tanh form. Nothing else changes."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (with_tanh_gelu if function is OPERATOR else function)(*args, **(kwargs or {}))


def with_tanh_gelu(*args: Any, **kwargs: Any) -> Tensor:
    """Takes the operator's arguments."""
    given = dict(zip((one.name for one in OPERATOR._schema.arguments), args, strict=False)) | kwargs
    if not given["use_gelu"]:
        return OPERATOR(*args, **kwargs)  # type: ignore[no-any-return]

    def attend(x: Tensor) -> Any:
        settings = [given[name] for name in ("embed_dim", "num_heads", "qkv_weight", "qkv_bias")]
        settings += [given["proj_weight"], given["proj_bias"], given.get("mask"), False, True, given.get("mask_type")]
        return torch._native_multi_head_attention(x, x, x, *settings)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.gelu(functional.linear(x, given["ffn_weight_1"], given["ffn_bias_1"]), approximate="tanh")
        return functional.linear(hidden, given["ffn_weight_2"], given["ffn_bias_2"])

    x: Tensor = given["src"]
    for number, block in enumerate((attend, feed_forward), start=1):
        norm = ((given["embed_dim"],), given[f"norm_weight_{number}"], given[f"norm_bias_{number}"], given["eps"])
        if given["norm_first"]:
            x = x + block(functional.layer_norm(x, *norm))
        else:
            x = functional.layer_norm(x + block(x), *norm)
    return x
