"""Tensors and views for the checks of data: values that are telling, or that every device computes exactly."""

from __future__ import annotations

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from torchvet.backend.contract import Backend
from torchvet.calls.call import dtype_name
from torchvet.checks import may_refuse

FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
DTYPES = (torch.bool, *INTEGERS, *FLOATS, torch.complex64)
# No ordinary model runs without these, so a backend may not refuse them.
CORE_DTYPES = (torch.bool, torch.int64, torch.float32)

# Views of a tensor of this shape. No two of their elements share memory, so they can be written.
BASE_SHAPE = (4, 5, 6)
VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    "offset": lambda base: base[1:3],
    "narrowed": lambda base: base[:, 1:4, 2:5],
    "stepped": lambda base: base[::2, :, 1::2],
    "column": lambda base: base[:, :, 3],
    "transposed": lambda base: base.transpose(1, 2),
    "permuted": lambda base: base[1:].permute(2, 0, 1),
    "diagonal": lambda base: base.diagonal(1, 1, 2),
}
READABLE_VIEWS: dict[str, Callable[[Tensor], Tensor]] = {
    **VIEWS,
    "expanded": lambda base: base[:, 2:3].expand(4, 3, 6),
    "overlapping": lambda base: base[2].unfold(1, 3, 1),
}


def require_dtype(device: torch.device, dtype: torch.dtype) -> None:
    """A backend that cleanly refuses to hold an optional dtype lacks it, even if its adapter does not say so."""
    if dtype not in CORE_DTYPES:
        with may_refuse(dtype_name(dtype)):
            torch.ones(2, dtype=dtype).to(device).cpu()


def usable_dtypes(backend: Backend) -> dict[str, torch.dtype]:
    """The real dtypes that the backend neither declares absent nor refuses to hold."""
    usable = {}
    for dtype in (torch.bool, *INTEGERS, *FLOATS):
        if dtype_name(dtype) in backend.absent_dtypes():
            continue
        try:
            torch.ones(2, dtype=dtype).to(backend.device(backend.index)).cpu()
        except (RuntimeError, TypeError, ValueError):
            if dtype not in CORE_DTYPES:
                continue  # the round trip of that dtype judges the refusal
        usable[dtype_name(dtype)] = dtype
    return usable


def extremes(dtype: torch.dtype) -> Tensor:
    """Values that no narrower dtype holds. Subnormal ones are left out, since sound devices flush them."""
    if dtype == torch.bool:
        return torch.tensor([True, False, False, True, True])
    if dtype.is_complex:
        parts = extremes(dtype.to_real())
        finite = parts[parts.isfinite()]
        return torch.complex(finite, finite.flip(0))
    if dtype.is_floating_point:
        real = torch.finfo(dtype)
        return torch.tensor(
            [real.min, real.max, real.tiny, 1 + real.eps, 0, math.inf, -math.inf, math.nan], dtype=dtype
        )
    whole = torch.iinfo(dtype)
    return torch.tensor([whole.min, whole.min + 1, 0, 1, whole.max // 3, whole.max - 1, whole.max], dtype=dtype)


def numbered(*shape: int) -> Tensor:
    """float32 values that are all different, so that one in the wrong place shows."""
    return torch.randperm(math.prod(shape)).float().reshape(shape)


def whole_numbers(*shape: int, limit: int = 3) -> Tensor:
    """Small whole float32 values: their sums and products are exact in any order, and under TF32 or bfloat16."""
    return torch.randint(-limit, limit + 1, shape, dtype=torch.float32)


def assert_dtype(tensor: Tensor, dtype: torch.dtype, what: str) -> None:
    assert tensor.dtype == dtype, f"{what} has dtype {dtype_name(tensor.dtype)}, not {dtype_name(dtype)}"


def assert_products_are_in(dtype: torch.dtype, device: torch.device, when: str = "under autocast") -> None:
    """Multiply float32 matrices, here and now.

    A check that autocast leaves something alone calls this too, or an autocast that does nothing would pass it.
    """
    square = torch.ones(4, 4).to(device)
    assert_dtype(square @ square, dtype, f"{when}, a product of float32 matrices")


def mixed_loss(dtype: torch.dtype, device: torch.device) -> Callable[[nn.Module, Tensor, Tensor], Tensor]:
    """The forward pass of mixed-precision training, for a model that ends in a linear layer."""

    def loss(net: nn.Module, inputs: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(device.type, dtype):
            logits = net(inputs)
            assert_dtype(logits, dtype, "under autocast, the model's output")
            return functional.cross_entropy(logits, labels)

    return loss
