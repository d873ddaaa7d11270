"""How much error a sound device may make."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import Literal

import torch
from torch.nn import functional

from torchvet.backend.capabilities import Float32Precision, Rounding
from torchvet.backend.contract import Backend

# The heaviest arithmetic in a computation. Recurrent layers count as convolutions: the same libraries run them.
Arithmetic = Literal["matmul", "convolution"]

# Relative errors. Half precision is computed in float32, so it gets 4 of its own roundings (eps). float32 gets 170:
# the sum of 1,024 terms in any order, or a math library that is a few ulp off, when it rounds towards zero.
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


def arithmetic_of(work: Callable[[], object]) -> Arithmetic | None:
    """Run `work` on the CPU, and return the heaviest arithmetic that it uses, inside other kernels too."""
    with torch.autograd.profiler.profile() as profile:
        work()
    called = " ".join({event.name for event in profile.function_events})
    if re.search(r"convolution|rnn|lstm|gru", called):
        return "convolution"
    return "matmul" if re.search(r"aten::((add|badd)?b?mm|matmul|addmv)|attention", called) else None


def float32_precision(backend: Backend) -> Float32Precision:
    return backend.float32_precision() or _measure_precision(backend.device(backend.index))


def _measure_precision(device: torch.device) -> Float32Precision:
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
