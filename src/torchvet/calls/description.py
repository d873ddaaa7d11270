"""A call that is described, and holds no tensors: the form in which calls are recorded, stored and generated."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from torchvet.calls.call import Call, Recipe, Upstream, View, dtype_name

# The name of a function of `portable`, and its arguments after the seed.
Values = tuple[Any, ...]
NORMAL: Values = ("normal_values", 1.0, 0.0)
# Smaller values, or their products, would be denormal, and sound devices may flush those.
_LEAST_HALF, _LEAST = 1e-3, 1e-15
INDEX_DTYPES = (torch.int64, torch.int32)
_IN_PLACE = ("__setitem__", "__iand__", "__ior__", "__ixor__", "__ilshift__", "__irshift__", "__ipow__")
_BY_NAME = (torch.dtype, torch.memory_format, torch.layout)


@dataclass(frozen=True)
class TensorSpec:
    dtype: torch.dtype
    shape: tuple[int, ...]
    values: Values = NORMAL
    view: View | None = None
    requires_grad: bool = False
    on_cpu: bool = False
    # Arguments with the same number above 0 are one tensor.
    identity: int = 0

    def make(self, seed: int | None) -> Tensor:
        """Without a seed only indices have values."""
        if seed is None and self.dtype not in INDEX_DTYPES:
            return torch.empty(self.shape, dtype=self.dtype, device="meta", requires_grad=self.requires_grad)
        function, *parameters = self.values
        least = _LEAST_HALF if self.dtype == torch.float16 else _LEAST
        if function == "normal_values":
            parameters[0] = max(parameters[0], least)
        elif function == "uniform_values" and 0 < (size := max(map(abs, parameters))) < least:
            parameters = [one * least / size for one in parameters]
        recipe = Recipe(function, tuple(parameters), seed or 0, self.view.repeated if self.view else ())
        return recipe.make(self.shape, self.dtype).requires_grad_(self.requires_grad)


@dataclass(frozen=True)
class CallSpec:
    # The function's path below `torch`, such as "nn.functional.linear" or "Tensor.add_".
    path: str
    # The device "cpu" stands for the one under test.
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)
    autocast: torch.dtype | None = None
    # It counts only if an input requires a gradient.
    upstream: Upstream = "contiguous"

    @property
    def operator(self) -> str:
        """As OpInfo names it."""
        name = self.path.removeprefix("Tensor.")
        return name if name.startswith("_") else name.removesuffix("_")

    @property
    def tensors(self) -> list[TensorSpec]:
        return [leaf for leaf in tree_leaves((self.args, self.kwargs)) if isinstance(leaf, TensorSpec)]

    @property
    def is_in_place(self) -> bool:
        is_named_so = self.path.endswith(_IN_PLACE) or (self.path.endswith("_") and not self.path.endswith("__"))
        return (is_named_so or bool(self.kwargs.get("inplace"))) and isinstance((*self.args, None)[0], TensorSpec)

    def with_tensors(self, change: Callable[[TensorSpec], TensorSpec]) -> CallSpec:
        args, kwargs = tree_map_only(TensorSpec, change, (self.args, self.kwargs))
        return replace(self, args=args, kwargs=kwargs)

    def make(self, seed: int | None) -> Call:
        """The values follow from the seed and the description alone. Without a seed only indices have any."""
        first = zlib.crc32(f"{seed}{self.path}{[one.shape for one in self.tensors]}".encode()) % 10**6
        specs: dict[int, TensorSpec] = {}
        by_identity: dict[int, Tensor] = {}

        def tensor_of(spec: TensorSpec) -> Tensor:
            if not spec.identity or spec.identity not in by_identity:
                by_identity[spec.identity] = tensor = spec.make(None if seed is None else first + 2 * len(specs))
                specs[id(tensor)] = spec
            return by_identity[spec.identity]

        args, kwargs = tree_map_only(TensorSpec, tensor_of, (self.args, self.kwargs))
        call = Call(self.operator, function_at(self.path), args, kwargs)
        ordered = [specs[id(tensor)] for tensor in call.tensors]
        is_backward = any(one.requires_grad for one in ordered)
        return replace(
            call,
            mode="out"
            if kwargs.get("out") is not None
            else "backward"
            if is_backward
            else "in_place"
            if self.is_in_place
            else "forward",
            # The gradient of a broadcast operand is a sum.
            elementwise=len(ordered) * is_pointwise(self.operator) * (not is_backward or _are_alike(ordered)),
            views=tuple(one.view for one in ordered),
            on_cpu=tuple(place for place, one in enumerate(ordered) if one.on_cpu),
            autocast=self.autocast,
            upstream=self.upstream if is_backward else None,
        )


def function_at(path: str) -> Callable[..., Any]:
    try:
        function: Callable[..., Any] = attrgetter(path)(torch)
    except AttributeError:  # of a later torch: the CPU then refuses the call, and it is left out
        return lambda *args, **kwargs: attrgetter(path)(torch)
    return function


def _are_alike(tensors: Sequence[TensorSpec]) -> bool:
    return len({one.shape for one in tensors}) == 1


@cache
def is_pointwise(operator: str) -> bool:
    packet = getattr(torch.ops.aten, operator.rpartition(".")[2].strip("_"), None)
    forms = [getattr(packet, name) for name in packet.overloads()] if packet else []
    # `max` and `min` are reductions too.
    return operator not in ("max", "min") and any(torch.Tag.pointwise in form.tags for form in forms)


def view_from_strides(shape: Sequence[int], strides: Sequence[int], offset: int) -> View | None:
    """None for a contiguous tensor. Strides that no slices give, such as those of `unfold`, keep only their order."""
    if 0 in shape or not shape:
        return View((), ((1, 0),)) if offset and not shape else None
    repeated = tuple(dim for dim, size in enumerate(shape) if size > 1 and not strides[dim])
    moving = [dim for dim, size in enumerate(shape) if size > 1 and strides[dim]] or [len(shape) - 1]
    inward = iter(sorted(moving, key=lambda dim: -strides[dim]))
    still = [dim for dim in range(len(shape)) if dim not in moving]
    is_in_order = moving == sorted(moving, key=lambda dim: -strides[dim])
    order = tuple(range(len(shape))) if is_in_order else (*still, *inward)
    slices = _slices(shape, strides, offset, order, [dim for dim in order if dim in moving], repeated)
    view = View(order, *slices, repeated)
    return None if view == View(tuple(range(len(shape)))) else view


def _slices(
    shape: Sequence[int],
    strides: Sequence[int],
    offset: int,
    order: Sequence[int],
    moving: Sequence[int],
    repeated: Sequence[int],
) -> tuple[tuple[tuple[int, int], ...], int]:
    """The margins and the step. `moving` are the dimensions that have a stride, from the outermost."""
    inner = moving[-1]
    units = {dim: strides[dim] if shape[dim] > 1 and dim not in repeated else 1 for dim in moving}
    step, margins, outer = 1, dict.fromkeys(order, (0, 0)), 0
    if units[inner] > 1:
        if order[-1] == inner:
            step, units[inner] = units[inner], 1
        else:  # the innermost has one element, which is picked from several
            moving, units[order[-1]] = [*moving, order[-1]], 1
    for dim in moving:
        before, offset = divmod(offset, units[dim])
        length = 1 if dim in repeated else (shape[dim] - 1) * (step if dim == inner else 1) + 1
        if outer and (outer % units[dim] or outer // units[dim] < before + length):
            return (), 1
        margins[dim], outer = (before, outer // units[dim] - before - length if outer else 0), units[dim]
    return tuple(margins.values()) if step > 1 or any(map(any, margins.values())) else (), step


def to_json(value: Any) -> Any:
    """Raises `TypeError` for an argument that cannot be stored."""
    if isinstance(value, CallSpec):
        kwargs = {name: to_json(one) for name, one in value.kwargs.items()}
        return [value.path, to_json(list(value.args)), kwargs, value.autocast and dtype_name(value.autocast)]
    if isinstance(value, TensorSpec):
        flags = value.requires_grad, value.on_cpu, value.identity
        return {"tensor": [dtype_name(value.dtype), value.shape, value.values, value.view, *flags]}
    if isinstance(value, list):
        return [to_json(one) for one in value]
    if isinstance(value, tuple):
        return {"tuple": to_json(list(value))}
    if isinstance(value, slice):
        return {"slice": [value.start, value.stop, value.step]}
    if isinstance(value, _BY_NAME):
        return {"torch": str(value).removeprefix("torch.")}
    if value is Ellipsis:
        return {"ellipsis": None}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise TypeError(f"an argument of type {type(value).__name__} cannot be stored")


def from_json(stored: Sequence[Any]) -> CallSpec:
    path, args, kwargs, autocast = stored
    kwargs = {name: _argument(one) for name, one in kwargs.items()}
    return CallSpec(path, tuple(_argument(args)), kwargs, autocast and getattr(torch, autocast))


def _argument(stored: Any) -> Any:
    if isinstance(stored, list):
        return [_argument(one) for one in stored]
    if not isinstance(stored, dict):
        return stored
    [(kind, content)] = stored.items()
    if kind == "tensor":
        dtype, shape, values, view, *flags = content
        view = view and View(tuple(view[0]), tuple(map(tuple, view[1])), view[2], tuple(view[3]))
        return TensorSpec(getattr(torch, dtype), tuple(shape), tuple(values), view, *flags)
    if kind == "torch":
        return getattr(torch, content)
    return tuple(_argument(content)) if kind == "tuple" else slice(*content) if kind == "slice" else Ellipsis
