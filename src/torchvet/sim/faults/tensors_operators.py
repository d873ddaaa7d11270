"""Faults in what common operators compute. Each is one shortcut, taken by several kernels."""

from functools import partial
from typing import Any

import torch

from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel
from torchvet.sim.kernels.arithmetic import map_tensors


@fault(
    "kernels-skip-their-tail",
    area="tensors",
    aims=(
        *("test_unary_functions_are_right", "test_every_length_is_computed_to_its_end"),
        *("test_comparisons_and_logic_are_right", "test_operands_are_broadcast", "test_sorting_is_right"),
        *("test_reductions_are_right_along_each_dimension", "test_reductions_over_several_dimensions_are_right"),
        "test_joining_and_rearranging_are_right",
    ),
)
def kernels_skip_their_tail() -> None:
    """Several kernels work in groups of four elements, and do not read those left over at the end of a long input."""

    @kit.wrap_kernel("cos", "le", "where.self", "sum", "sort.stable", "flip")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        seen = tensor.flatten().clone()
        seen[max(16, len(seen) // 4 * 4) :] = 0
        return original(seen.view(tensor.shape), *args, **kwargs)


@fault(
    "fast-math",
    area="tensors",
    aims=(
        *("test_non_finite_values_*", "test_reductions_pass_on_non_finite_values", "test_arithmetic_is_right"),
        *("test_sorting_puts_nan_above_infinity", "test_minus_infinity_masks_a_softmax"),
    ),
)
def fast_math() -> None:
    """Kernels are compiled to assume finite values, and divide by an approximate reciprocal."""

    @kit.wrap_kernel("isnan", "relu", "amax", "topk", "_softmax")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return original(tensor.nan_to_num(0, 0, 0), *args, **kwargs)

    kit.wrap_kernel("div.Tensor")(lambda original, x, y: x * torch.as_tensor(1 / y).half().to(original(x, y).dtype))


@fault("textbook-formulas", area="tensors", aims=("test_activations_saturate", "test_variance_survives_a_large_mean"))
def textbook_formulas() -> None:
    """`tanh` is a quotient of exponentials, and the variance a difference of squares."""
    kit.wrap_kernel("tanh.default")(lambda original, x: ((2 * x).exp() - 1) / ((2 * x).exp() + 1))

    @kit.wrap_kernel("var.correction")
    def _(original: Kernel, x: torch.Tensor, dim: Any = None, *, correction: Any = 1, keepdim: bool = False) -> Any:
        spread = (x * x).mean(dim, keepdim) - x.mean(dim, keepdim) ** 2
        terms = x.numel() // spread.numel()
        return spread * terms / (terms - correction)


@fault(
    "c-semantics",
    area="tensors",
    aims=("test_rounding_and_remainders_follow_torch", "test_indices_pick_*", "test_indexed_writes_land_*"),
)
def c_semantics() -> None:
    """Kernels follow C and not Python: a remainder has the dividend's sign, and a negative index stands for 0."""
    kit.wrap_kernel("remainder.Tensor")(lambda original, x, y: x.fmod(y))

    @kit.wrap_kernel("index.Tensor", "_index_put_impl_")
    def _(original: Kernel, tensor: torch.Tensor, indices: Any, *args: Any) -> Any:
        return original(tensor, map_tensors(lambda at: at.relu() if at.is_signed() else at, indices), *args)


@fault(
    "parallel-threads-unordered",
    area="tensors",
    aims=(
        *("test_ties_go_to_the_first_position", "test_stable_sort_keeps_the_order_of_ties"),
        *("test_repeated_indices_accumulate", "test_masks_decide_the_shape_of_a_result"),
    ),
)
def parallel_threads_unordered() -> None:
    """Where threads meet, the last wins: ties and `nonzero` come in reverse, and `scatter_add_` loses updates."""
    kit.wrap_kernel("scatter_add_")(lambda original, x, dim, at, new: x.scatter_(dim, at, x.gather(dim, at) + new))
    kit.wrap_kernel("nonzero.default")(lambda original, x: original(x).flip(0))
    kit.wrap_kernel("argmin.default")(lambda original, x, *args: original(x, *args) if args else _last_minimum(x))

    @kit.wrap_kernel("sort.stable")
    def _(original: Kernel, x: torch.Tensor, *, dim: int = -1, **options: Any) -> Any:
        values, positions = original(x.flip(dim), dim=dim, **options)
        return values, x.shape[dim] - 1 - positions


def _last_minimum(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.numel() - 1 - tensor.flatten().flip(0).argmin()


@fault("kernel-cache-ignores-scalars", area="tensors", aims=("test_scalar_arguments_take_effect",))
def kernel_cache_ignores_scalars() -> None:
    """A compiled `add` is cached by shape alone, and keeps the `alpha` of its first use."""
    alphas: dict[torch.Size, Any] = {}

    @kit.wrap_kernel("add.Tensor")
    def _(original: Kernel, x: torch.Tensor, y: Any, alpha: Any = 1) -> Any:
        return original(x, y, alpha=alpha if alpha == 1 else alphas.setdefault(x.shape, alpha))


@fault(
    "narrow-launch-parameters",
    area="tensors",
    aims=(
        *("test_long_*[past-16-bits]", "test_far_positions_are_exact[past-16-bits]", "test_scans_and_sorts_*"),
        *("test_any_dimension_may_pass_16_bits", "test_layers_take_inputs_past_16_bits", "test_hundreds_of_tensors_*"),
        *("test_batched_product_may_pass_16_bits", "test_integer_arithmetic_is_exact[int8]"),
    ),
)
def narrow_launch_parameters() -> None:
    """Several kernels read only 65,535 rows, `cat` only 128 inputs, and shifts of int8 only six bits."""
    kit.wrap_kernel("add.Tensor", "max", "argmax", "mm", "bmm", "convolution", "cumsum")(
        partial(_reading_only, 2**16 - 1)
    )
    kit.wrap_kernel("cat.default")(lambda original, parts, *args: original(_blank_after(128, parts), *args))
    kit.wrap_kernel("__rshift__")(lambda original, x, bits: original(x & 63 if x.dtype == torch.int8 else x, bits))


def _blank_after(count: int, parts: list[torch.Tensor]) -> list[torch.Tensor]:
    return [*parts[:count], *map(torch.zeros_like, parts[count:])]


def _reading_only(rows: int, original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    if tensor.dim() and len(tensor) > rows:
        tensor = tensor.clone()
        tensor[rows:] = 0
    return original(tensor, *args, **kwargs)


@fault(
    "offsets-computed-in-float32",
    area="tensors",
    aims=("test_long_*[past-24-bits]", "test_far_positions_are_exact[past-24-bits]"),
)
def offsets_computed_in_float32() -> None:
    """Several kernels count elements in a float32, and so never get past 2^24."""
    kit.wrap_kernel("add.Tensor", "sum", "gather")(partial(_reading_only, 2**24))
