"""How much error a sound device may make."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch.nn import functional

from torchvet.contract.parts import Float32Precision, Rounding

# The heaviest arithmetic in a computation. Recurrent layers count as convolutions: the same libraries run them.
Arithmetic = Literal["matmul", "convolution"]

# Relative errors. Each leaves room for another order of summation, and for rounding towards zero.
_BY_DTYPE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
_BY_ROUNDING = {"full": 0.0, "tf32": _BY_DTYPE[torch.float16], "bf16": _BY_DTYPE[torch.bfloat16]}
_WINOGRAD = 1e-4  # fast convolution algorithms lose digits even in full float32


def tolerance(dtype: torch.dtype, precision: Float32Precision, uses: Arithmetic | None, depth: int) -> float:
    """The relative error allowed after `depth` layers, each of which rounds."""
    allowed = _BY_DTYPE[dtype.to_real()]
    if uses and dtype.to_real() != torch.float64:
        allowed = max(allowed, _BY_ROUNDING[precision.matmul])
        if uses == "convolution":
            allowed = max(allowed, _WINOGRAD, _BY_ROUNDING[precision.convolution])
    return allowed * math.sqrt(depth)


def spread(uses: Arithmetic | None, depth: int) -> float:
    """By how many typical elements a small one is judged: a chain of products hands it the errors of large ones."""
    return 2.0 if uses and depth > 2 else 1.0


def measure_precision(device: torch.device) -> Float32Precision:
    """For an adapter that declares none: does the device drop the bits that TF32 drops?"""
    identity = torch.eye(64)
    kernel = functional.pad(identity[:, :, None, None], (1, 1, 1, 1))
    return Float32Precision(
        matmul=_rounding(lambda x: x @ identity.to(device), (64, 64), device),
        convolution=_rounding(lambda x: functional.conv2d(x, kernel.to(device), padding=1), (2, 64, 8, 8), device),
    )


def _rounding(
    pass_through: Callable[[torch.Tensor], torch.Tensor], shape: tuple[int, ...], device: torch.device
) -> Rounding:
    try:
        result = pass_through(torch.full(shape, 1 + 2**-12).to(device)).cpu()
    except Exception:
        return "full"  # the checks of that operator will report the error
    return "tf32" if bool(((result - 1).abs() < 2**-14).all()) else "full"
