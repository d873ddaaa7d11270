"""Cheap keys for a live call's arguments, by which a call that has come before is known again."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

_PLAIN = frozenset({int, bool, str, type(None), torch.dtype, torch.device, torch.memory_format, torch.Size})


def signature(args: Any, kwargs: dict[str, Any]) -> Hashable:
    return *map(_key, args), *kwargs, *map(_key, kwargs.values())


def _key(value: Any) -> Any:
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested:
            return value.layout
        return value.shape, value.stride(), value.dtype, value.is_cpu, value.requires_grad, not value.storage_offset()
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is float:  # one with many digits was computed, such as a step size, and differs at each step
        return value if round(value, 4) == value else kind
    if kind is slice:
        return _key(value.start), _key(value.stop), _key(value.step), kind
    return (kind, *map(_key, value)) if kind is list or kind is tuple else kind


def kind_of(arguments: Any) -> Hashable:
    """Coarser than a signature: sizes count by their powers of two, and numbers not at all."""
    return tuple(map(_coarse, tree_leaves(arguments)))


def _coarse(leaf: Any) -> Hashable:
    if not isinstance(leaf, Tensor):
        return leaf if isinstance(leaf, bool | str | torch.dtype) else None
    if leaf.layout != torch.strided or leaf.is_nested:
        return leaf.layout
    sizes = tuple(size.bit_length() for size in (*leaf.shape, leaf.numel()))
    return sizes, leaf.dtype, leaf.is_cpu, leaf.is_contiguous(), not leaf.storage_offset()
