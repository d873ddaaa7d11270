"""One call of an operator, with its arguments on the CPU, and what can be found about it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from torchvet.calls import portable

Layout = Literal["contiguous", "transposed", "strided", "offset"]
Mode = Literal["forward", "backward", "out", "in_place", "error"]
# The layout of the outputs' gradients; or that only the last output has one.
Upstream = Literal["contiguous", "transposed", "broadcast", "last only"]
# Gives a view on the device, and the rest of its buffer.
Arrangement = Callable[[Tensor, Any], tuple[Tensor, Tensor | None]]

OTHER_LAYOUTS: tuple[Layout, ...] = ("transposed", "strided", "offset")
_LEAST_DIMS = {"transposed": 2, "strided": 1, "offset": 0}
_MOST_DESCRIPTION = 200
CPU = torch.device("cpu")
_RECIPE = "torchvet_recipe"


class View(NamedTuple):
    """A tensor's strides and offset, as the arguments of `portable.view_of`. They hold for other sizes too."""

    order: tuple[int, ...]
    margins: tuple[tuple[int, int], ...] = ()
    step: int = 1
    repeated: tuple[int, ...] = ()

    def __str__(self) -> str:
        is_permuted = list(self.order) != sorted(self.order)
        traits = {"permuted": is_permuted, "sliced": self.margins, "broadcast": self.repeated}
        return " and ".join(name for name, holds in traits.items() if holds)


class Recipe(NamedTuple):
    """How a script makes a tensor that is too long to write down."""

    # A function of `portable`, and its arguments after the seed.
    function: str
    parameters: tuple[Any, ...]
    seed: int
    # The dimensions along which the values repeat.
    repeated: tuple[int, ...] = ()

    def make(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        tensor: Tensor = getattr(portable, self.function)(self.core(shape), dtype, self.seed, *self.parameters)
        tensor = tensor.expand(list(shape)).contiguous() if self.repeated else tensor
        setattr(tensor, _RECIPE, self)
        return tensor

    def core(self, shape: Sequence[int]) -> list[int]:
        return [1 if dim in self.repeated else size for dim, size in enumerate(shape)]


@dataclass(frozen=True)
class LeftOut:
    """A sample that cannot be judged."""

    reason: str


@dataclass(frozen=True)
class Right:
    # Relative to the CPU's answer in float64.
    error: float = 0.0
    cpu_error: float = 0.0


@dataclass(frozen=True)
class Refused:
    reason: str
    # The adapter declares a dtype of the call absent, so it was not tried.
    lacks_dtype: bool = False
    # The call never reached its operator. `reason` then begins with "blocked by".
    is_blocked: bool = False


@dataclass(frozen=True)
class Wrong:
    kind: Literal["raises", "breaks", "accepts", "count", "device", "form", "changed", "values", "distribution"]
    message: str
    # The output, property or input concerned.
    subject: str = ""
    # For values: the worst element, and the error that a script allows, there or if possible everywhere.
    index: tuple[int, ...] = ()
    allowed: float = 0.0
    is_only_there: bool = False
    error: float = 0.0


Finding = Right | Refused | Wrong | LeftOut


@dataclass(frozen=True, eq=False)
class Call:
    # The name of its entry in OpInfo, or of its overload, such as "aten.mm.default".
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
    # Whether the inputs were made far smaller than a model's activations.
    tiny: bool = False
    # In the place of `layout`, one for each of the first tensors.
    views: tuple[View | None, ...] = ()
    # The places, among the tensors, of those that stay on the CPU.
    on_cpu: tuple[int, ...] = ()
    # The device makes the call under autocast to this dtype.
    autocast: torch.dtype | None = None
    # With this, a backward call's outputs are judged as well as its gradients.
    upstream: Upstream | None = None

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

    @cached_property
    def written(self) -> set[str]:
        """The names of the tensors that an overload's schema says it writes."""
        parameters = self.function._schema.arguments if hasattr(self.function, "_schema") else ()
        given = dict(zip((one.name for one in parameters), self.args, strict=False)) | self.kwargs
        written = portable.leaves(
            [given.get(one.name) for one in parameters if one.alias_info and one.alias_info.is_write]
        )
        return {
            name for name, tensor in zip(self.names, self.tensors, strict=True) if any(tensor is one for one in written)
        }

    @property
    def size(self) -> int:
        return sum(tensor.numel() for tensor in self.tensors)

    def arguments(self, change: Callable[[Any], Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """With `change` applied to each leaf."""
        args, kwargs = tree_map(change, (self.args, self.kwargs))
        return args, kwargs

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> Call:
        new = {id(old): change(old.detach()).requires_grad_(old.requires_grad) for old in self.tensors}
        args, kwargs = self.arguments(lambda leaf: new.get(id(leaf), leaf))
        return replace(self, args=args, kwargs=kwargs)

    def stays_on_cpu(self, tensor: Tensor) -> bool:
        if self.operator == "tensor_split":  # torch wants the sections there
            return tensor is not self.args[0]
        return any(self.tensors[place] is tensor for place in self.on_cpu)

    def view_of(self, tensor: Tensor) -> View | None:
        view = next((view for one, view in zip(self.tensors, self.views, strict=False) if one is tensor), None)
        return view if view and len(view.order) == tensor.dim() else None

    @property
    def has_fixed_layout(self) -> bool:
        """GPUs multiply fp8 only with the first operand by rows and the second by columns."""
        return self.operator.startswith("torch._scaled_mm")

    def arrangement(self, tensor: Tensor) -> Arrangement | None:
        """None where the tensor is simply copied."""
        if self.has_fixed_layout:
            return portable.transposed if tensor is self.args[1] else None
        if view := self.view_of(tensor):
            return partial(portable.view_of, **view._asdict())
        if self.layout == "contiguous" or tensor.layout != torch.strided or self.stays_on_cpu(tensor):
            return None
        fits = tensor.dim() >= _LEAST_DIMS[self.layout] and tensor.numel() > 0
        return getattr(portable, self.layout) if fits else None

    def __str__(self) -> str:
        args, kwargs = self.arguments(
            lambda leaf: _Shown(leaf, self.view_of(leaf)) if isinstance(leaf, Tensor) else leaf
        )
        listed = ", ".join([*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())])
        if len(listed) > _MOST_DESCRIPTION:
            listed = f"{listed[:_MOST_DESCRIPTION]} ..."
        notes = {"in_place": [" in place"], "backward": [" backward"]}.get(self.mode, [])
        if self.layout != "contiguous":
            notes.append(f" on {self.layout} tensors")
        if self.autocast:
            notes.append(f" under autocast to {dtype_name(self.autocast)}")
        return f"{self.operator}({listed}){''.join(notes)}"


class _Shown:
    def __init__(self, tensor: Tensor, view: View | None) -> None:
        self._text = f"{dtype_name(tensor.dtype)}{list(tensor.shape)} {view or ''}".rstrip()

    def __repr__(self) -> str:
        return self._text


def names_the_cpu(leaf: Any) -> bool:
    """Samples are made for the CPU, so there it stands for the device under test."""
    return isinstance(leaf, str | torch.device) and str(leaf) in ("cpu", "cpu:0")


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def widest(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64 if is_inexact(dtype) else dtype


def made(shape: Sequence[int], dtype: torch.dtype, seed: int) -> Tensor:
    """Return small whole numbers that a script can make from their seed."""
    return Recipe("whole_numbers", (), seed).make(shape, dtype)


def recipe_of(tensor: Tensor) -> Recipe | None:
    return getattr(tensor, _RECIPE, None)


def remade(call: Call, reshape: Callable[[Tensor], Tensor]) -> Call:
    """As `with_tensors`, but a tensor with a recipe is made again in its new shape."""
    recipes = iter(map(recipe_of, call.tensors))

    def change(tensor: Tensor) -> Tensor:
        recipe, new = next(recipes), reshape(tensor)
        return recipe.make(new.shape, new.dtype) if recipe and recipe.function != "listed_values" else new

    return call.with_tensors(change)
