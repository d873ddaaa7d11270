"""Tensors too long to write down, which a script makes from a seed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from torchvet.operators import portable
from torchvet.operators.trials import Trial

_SEED = "torchvet_seed"


def made(shape: Sequence[int], dtype: torch.dtype, seed: int) -> Tensor:
    tensor = portable.whole_numbers(shape, dtype, seed)
    setattr(tensor, _SEED, seed)
    return tensor


def recipe_of(tensor: Tensor) -> str:
    """The expression that makes the tensor, if it has one."""
    seed = getattr(tensor, _SEED, None)
    return "" if seed is None else f"whole_numbers({list(tensor.shape)}, {tensor.dtype}, seed={seed})"


def remade(trial: Trial, reshape: Callable[[Tensor], Tensor]) -> Trial:
    """As `with_tensors`, but a tensor with a recipe is made again in its new shape."""
    seeds = iter([getattr(tensor, _SEED, None) for tensor in trial.tensors])

    def change(tensor: Tensor) -> Tensor:
        seed, new = next(seeds), reshape(tensor)
        return new if seed is None else made(new.shape, new.dtype, seed)

    return trial.with_tensors(change)
