"""Faults that show only past 2^31 elements."""

from typing import Any

import torch

from torchvet.sim.faults import fault, kit
from torchvet.sim.internals.dispatch import Kernel

_LIMIT = 2**31


@fault(
    "huge-cat-leaves-its-tail",
    area="tensors",
    profile="large",
    report="https://github.com/pytorch/pytorch/issues/189960",
    aims=("test_cat_passes_31_bits",),
)
def huge_cat_leaves_its_tail() -> None:
    """`cat` does not write the part of its result that lies past 2^31 elements."""

    @kit.wrap_kernel("cat.default")
    def _(original: Kernel, *args: Any) -> Any:
        result = original(*args)
        if result.numel() > _LIMIT:
            result.view(-1)[_LIMIT:] = 0
        return result


@fault(
    "32-bit-offsets-wrap-round",
    area="tensors",
    profile="large",
    report="https://github.com/MooreThreads/torch_musa/issues/147",
    aims=("test_elementwise_*_31_bits", "test_reductions_*_31_bits", "test_whole_equals_its_pieces_past_31_bits"),
)
def offsets_wrap_round() -> None:
    """Past 2^31 elements, several kernels read from the start of their input again."""

    @kit.wrap_kernel("add.Tensor", "mul_.Tensor", "max.default")
    def _(original: Kernel, tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if tensor.numel() > _LIMIT:
            flat = tensor.view(-1)
            flat[_LIMIT:] = flat[: len(flat) - _LIMIT]  # in place, since a copy would double the host's memory
        return original(tensor, *args, **kwargs)
