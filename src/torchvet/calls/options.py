"""The arguments of a call that do not have their defaults, by name."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from torchvet.calls.call import Call
from torchvet.results.symptoms import operator_name

# Nearly every call has one of these, or they choose no kernel.
_IGNORED = {
    "path",
    "device",
    "out",
    "inplace",
    "dim",
    "eps",
    "momentum",
    "generator",
    "layout",
    "requires_grad",
    "pin_memory",
}
_KINDS = {"Tensor": "Tensor", "Optional[Tensor]": "Tensor", "bool": "bool", "Optional[bool]": "bool"}
_REQUIRED = inspect.Parameter.empty


class Parameter(NamedTuple):
    name: str
    default: Any


class Option(NamedTuple):
    """An argument that does not have its default."""

    fact: str
    # Its position or its keyword.
    place: int | str
    default: Any

    def without(self, call: Call) -> Call:
        if isinstance(self.place, str):
            return replace(call, kwargs={name: one for name, one in call.kwargs.items() if name != self.place})
        return replace(call, args=(*call.args[: self.place], self.default, *call.args[self.place + 1 :]))


def options_of(call: Call) -> Iterator[Option]:
    kinds = tuple("Tensor" if isinstance(one, Tensor) else "bool" * isinstance(one, bool) for one in call.args)
    parameters = _parameters(call.operator, kinds, tuple(sorted(call.kwargs.keys() - _IGNORED)))
    by_name = {one.name: one for one in parameters}
    given: list[tuple[int | str, Parameter, Any]] = [
        *((place, *pair) for place, pair in enumerate(zip(parameters, call.args, strict=False))),
        *((name, by_name.get(name, Parameter(name, None)), value) for name, value in call.kwargs.items()),
    ]
    for place, (name, default), value in given:
        if (
            name in _IGNORED
            or (name == "dtype" and operator_name(call.operator) == "to")
            or name.startswith("_")
            or default is _REQUIRED
            or _is_default(value, default)
        ):
            continue
        is_named = isinstance(value, str) or value is False
        yield Option(f"with:{name}={'_'.join(str(value).split())}" if is_named else f"with:{name}", place, default)


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(_is_default(one, default) for one in value)
    if isinstance(default, list | tuple):
        return value is None or (bool(default) and _is_default(value, default[0]))
    if (value is False and default is None) or value is torch.preserve_format:
        return True
    return value is None or (isinstance(value, bool | int | float | str) and value == default)


@cache
def _parameters(operator: str, kinds: tuple[str, ...], keywords: tuple[str, ...]) -> list[Parameter]:
    """`kinds` says which positional arguments are tensors or bools. The overload that fits them best names them."""
    name = operator_name(operator)
    function = getattr(functional, name, None) if operator.startswith("nn.functional.") else None
    if inspect.isfunction(function):
        own = inspect.signature(function).parameters.values()
        if not any(one.kind is one.VAR_POSITIONAL for one in own):
            return [Parameter(one.name, one.default) for one in own]
    packet = None if name.startswith("__") else getattr(torch.ops.aten, name.replace(".", "_"), None)
    schemas = [getattr(packet, one)._schema.arguments for one in packet.overloads()] if callable(packet) else []

    def fit(arguments: list[Any]) -> tuple[bool, bool, int, int]:
        positional = [one for one in arguments if not one.kwarg_only]
        matches = sum(kind == _KINDS.get(str(one.type), "") for kind, one in zip(kinds, positional, strict=False))
        return len(positional) >= len(kinds), {*keywords} <= {one.name for one in arguments}, matches, -len(arguments)

    best: list[Any] = max(schemas, key=fit, default=[])
    return [Parameter(one.name, one.default_value if one.has_default_value() else _REQUIRED) for one in best]
