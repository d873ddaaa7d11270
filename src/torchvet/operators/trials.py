"""One call of an operator, with its arguments on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor

from torchvet.operators import portable
from torchvet.probes.oracle import dtype_name

Layout = Literal["contiguous", "transposed", "strided", "offset"]
Mode = Literal["forward", "backward", "out", "in_place", "error"]
# Gives a view on the device, and the rest of its buffer.
Arrangement = Callable[[Tensor, Any], tuple[Tensor, Tensor | None]]

OTHER_LAYOUTS: tuple[Layout, ...] = ("transposed", "strided", "offset")
_LEAST_DIMS = {"transposed": 2, "strided": 1, "offset": 0}
_MOST_DESCRIPTION = 200


@dataclass(frozen=True)
class LeftOut:
    """A sample that cannot be judged."""

    reason: str


@dataclass(frozen=True, eq=False)
class Trial:
    # The name of its entry in OpInfo.
    operator: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    mode: Mode = "forward"
    layout: Layout = "contiguous"
    # The number of operands, if each element of the result depends on one element of each. Otherwise 0.
    elementwise: int = 0
    # Whether the first argument is broadcast, and so cannot hold the result.
    broadcasts: bool = False
    # Whether NaN or infinities were put among the inputs.
    non_finite: bool = False

    @cached_property
    def tensors(self) -> list[Tensor]:
        """Each once, even if it is passed twice."""
        found = portable.leaves([self.args, list(self.kwargs.values())])
        return list({id(leaf): leaf for leaf in found if isinstance(leaf, Tensor)}.values())

    @cached_property
    def names(self) -> list[str]:
        """Of the tensors, in messages and scripts."""
        outs = [id(out) for out in portable.leaves(self.kwargs.get("out"))]
        return [
            f"out{outs.index(id(tensor)) or ''}" if id(tensor) in outs else f"x{place}"
            for place, tensor in enumerate(self.tensors)
        ]

    @property
    def size(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors)

    def arguments(self, change: Callable[[Any], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """With `change` applied to each leaf."""
        return _map(change, self.args), {name: _map(change, value) for name, value in self.kwargs.items()}

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> Trial:
        new = {id(old): change(old.detach()).requires_grad_(old.requires_grad) for old in self.tensors}
        args, kwargs = self.arguments(lambda leaf: new.get(id(leaf), leaf))
        return replace(self, args=args, kwargs=kwargs)

    def stays_on_cpu(self, tensor: Tensor) -> bool:
        """torch wants the sections of a split there."""
        return self.operator == "tensor_split" and tensor is not self.args[0]

    @property
    def has_fixed_layout(self) -> bool:
        """GPUs multiply fp8 only with the first operand by rows and the second by columns."""
        return self.operator.startswith("torch._scaled_mm")

    def arrangement(self, tensor: Tensor) -> Arrangement | None:
        """None where the tensor is simply copied."""
        if self.has_fixed_layout:
            return portable.transposed if tensor is self.args[1] else None
        if self.layout == "contiguous" or tensor.layout != torch.strided or self.stays_on_cpu(tensor):
            return None
        fits = tensor.dim() >= _LEAST_DIMS[self.layout] and tensor.numel() > 0
        return getattr(portable, self.layout) if fits else None

    def __str__(self) -> str:
        args, kwargs = self.arguments(lambda leaf: _Shown(leaf) if isinstance(leaf, Tensor) else leaf)
        listed = ", ".join([*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())])
        if len(listed) > _MOST_DESCRIPTION:
            listed = f"{listed[:_MOST_DESCRIPTION]} ..."
        notes = {"in_place": [" in place"], "backward": [" backward"]}.get(self.mode, [])
        if self.layout != "contiguous":
            notes.append(f" on {self.layout} tensors")
        return f"{self.operator}({listed}){''.join(notes)}"


class _Shown:
    def __init__(self, tensor: Tensor) -> None:
        self._text = f"{dtype_name(tensor.dtype)}{list(tensor.shape)}"

    def __repr__(self) -> str:
        return self._text


def names_the_cpu(leaf: Any) -> bool:
    """Samples are made for the CPU, so there it stands for the device under test."""
    return isinstance(leaf, str | torch.device) and str(leaf) in ("cpu", "cpu:0")


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _map(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_map(change, item) for item in value)
    return change(value)
