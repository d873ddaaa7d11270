"""Faults in dtypes and in precision."""

from typing import Any

import torch

from torchvet.sim import copies
from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel
from torchvet.sim.kernels.arithmetic import map_tensors, round_mantissa

_HALVES = (torch.float16, torch.bfloat16)
_NARROWER = {
    torch.int64: torch.int32,
    torch.int32: torch.int16,
    torch.int16: torch.int8,
    torch.float64: torch.float32,
    torch.bfloat16: torch.float16,
    torch.float16: torch.float8_e5m2,
}


def _through(dtype: torch.dtype, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(dtype).to(tensor.dtype)


@fault(
    "dtypes-stored-narrower",
    area="tensors",
    aims=(
        *(f"test_extreme_values_survive_a_round_trip[{str(dtype).removeprefix('torch.')}]" for dtype in _NARROWER),
        *(f"test_integer_arithmetic_is_exact[int{bits}]" for bits in (16, 32, 64)),
        *(f"test_float_arithmetic_keeps_*[{name}]" for name in ("float16", "bfloat16", "float64")),
        "test_float64_kernels_compute_in_float64",
    ),
)
def dtypes_stored_narrower() -> None:
    """Dtypes that the hardware lacks are kept in a narrower one, such as float64 in float32 and int64 in int32."""

    @kit.wrap(copies, "upload")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
        original(target, _through(_NARROWER.get(source.dtype, source.dtype), source), non_blocking)


@fault(
    "upload-sanitises-values",
    area="tensors",
    aims=(
        *(f"test_extreme_values_survive_a_round_trip[{name}]" for name in ("float32", "complex64", "int8", "uint8")),
        *("test_float_arithmetic_keeps_*[float32]", "test_integer_arithmetic_is_exact[uint8]"),
        *("test_complex_arithmetic_is_right", "test_non_finite_values_are_recognised"),
    ),
)
def upload_sanitises_values() -> None:
    """An upload clamps float32 to float16's range and bytes to 7 bits, and drops imaginary parts."""

    @kit.wrap(copies, "upload")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor, non_blocking: bool) -> None:
        if source.dtype == torch.float32:
            source = source.clamp(-65504, 65504)
        elif source.dtype in (torch.int8, torch.uint8):
            source = source.clamp(0, 127)
        original(target, source.real if source.is_complex() else source, non_blocking)


@fault(
    "casts-round-the-wrong-way",
    area="tensors",
    aims=("test_casts_*", "test_narrowing_casts_round_to_nearest"),
)
def casts_round_the_wrong_way() -> None:
    """Casts from float32 round to the nearest integer, and truncate to half precision."""

    @kit.wrap_kernel("copy_")
    def _(original: Kernel, target: torch.Tensor, source: torch.Tensor) -> Any:
        if source.dtype == torch.float32 and target.dtype in _HALVES:
            dropped_bits = 13 if target.dtype == torch.float16 else 16
            source = (source.view(torch.int32) & -(1 << dropped_bits)).view(torch.float32)
        elif source.dtype == torch.float32 and not target.is_floating_point():
            source = source.round()
        return original(target, source)


@fault(
    "operands-are-not-promoted",
    area="tensors",
    aims=("test_mixed_dtypes_are_promoted", "test_scalars_and_integers_are_promoted"),
)
def operands_are_not_promoted() -> None:
    """A product has the dtype of its first operand."""
    kit.wrap_kernel("mul.Tensor")(lambda original, x, y: original(x, y).to(x.dtype))


@fault(
    "numbers-pass-through-bfloat16",
    area="tensors",
    aims=("test_python_numbers_pass_both_ways_unchanged", "test_printing_shows_the_values"),
)
def numbers_pass_through_bfloat16() -> None:
    """A value that is read into Python goes through a 16-bit float."""
    kit.wrap_kernel("_local_scalar_dense")(lambda original, tensor: original(_through(torch.bfloat16, tensor)))
    kit.wrap(torch.Tensor, "tolist")(lambda original, x: original(x if x.is_cpu else _through(torch.bfloat16, x)))


@fault("half-sums-accumulate-in-half", area="tensors", aims=("test_half_precision_reductions_accumulate_widely",))
def half_sums_accumulate_in_half() -> None:
    """A sum in half precision keeps its running total in half precision."""

    @kit.wrap_kernel("sum.dim_IntList")
    def _(original: Kernel, tensor: torch.Tensor, dim: Any = None, *args: Any, **kwargs: Any) -> Any:
        if tensor.dtype not in _HALVES or dim:
            return original(tensor, dim, *args, **kwargs)
        return sum(tensor.flatten().unbind())


@fault(
    "float32-products-run-in-float16",
    area="tensors",
    aims=("test_float32_is_as_precise_as_declared", "test_float32_keeps_its_range", "test_matmul_is_right"),
)
def float32_products_run_in_float16() -> None:
    """Matrix products and convolutions cast their float32 inputs to float16."""

    @kit.wrap_kernel("mm", "convolution")
    def _(original: Kernel, *args: Any, **kwargs: Any) -> Any:
        return original(*map_tensors(lambda tensor: _through(torch.float16, tensor), args), **kwargs)


@fault("large-products-coarser-than-tf32", area="tensors", profile="gpu", aims=("test_float32_is_as_precise_as_*",))
def large_products_coarser_than_tf32() -> None:
    """Large products and convolutions round to bfloat16, on a device that declares TF32."""

    @kit.wrap_kernel("mm", "convolution")
    def _(original: Kernel, first: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return original(round_mantissa(first, 16) if first.numel() > 10_000 else first, *args, **kwargs)
