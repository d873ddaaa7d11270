"""The options that all operators have, and one row of a covering array, from which a call is built."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from torchvet.backend.contract import Backend
from torchvet.calls.call import View
from torchvet.calls.description import NORMAL, CallSpec, TensorSpec, Values

# Kernels switch at powers of two and at 16 bits, and have a path of their own for what is left over.
SIZES = {
    "one": (1,),
    "small": (2, 3, 5, 7),
    "power of two": (16, 32, 64, 128, 256),
    "beside a power of two": (15, 17, 33, 63, 65, 127, 129, 255, 257),
    "prime": (521, 769, 1031, 2053),
    "large power of two": (1024, 2048, 4096),
    "past 16 bits": (65_536, 65_537, 70_001),
}
LAYOUTS = (
    *("contiguous", "transposed", "channels-last", "sliced", "offset", "broadcast"),
    *("transposed stepped", "channels-last sliced offset"),
)
FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int64", "int32", "uint8", "bool")
COMMON: Mapping[str, Sequence[Any]] = {
    "size": tuple(SIZES),
    "layout": LAYOUTS,
    "dtype": (*FLOATS, "autocast"),
    # The layout of the operands after the first.
    "others": ("contiguous", "transposed", "sliced", "offset"),
    # The sizes of the other dimensions.
    "rest": ("odd", "aligned", "ones"),
    # Forward, or else the layout of the outputs' gradients.
    "pass": ("forward", "contiguous", "transposed", "broadcast"),
}
_MOST_ELEMENTS = 2**15


@dataclass(frozen=True)
class Family:
    build: Callable[[Row], CallSpec]
    options: Mapping[str, Sequence[Any]]

    def calls(self, backend: Backend, strength: int, seed: int) -> Iterator[CallSpec]:
        """Every `strength` values of different options meet in a call. Only dtypes that the backend has are used."""
        autocast = backend.autocast_dtypes()
        absent = backend.absent_dtypes() | (set() if autocast else {"autocast"})
        options = {**self.options, "dtype": [name for name in self.options["dtype"] if name not in absent]}
        for number, chosen in enumerate(covering_array(options, strength, seed)):
            chance = random.Random(seed * 100_003 + number)
            lowered = chance.choice(autocast) if chosen["dtype"] == "autocast" else None
            yield self.build(Row(chosen, chance, lowered))


def covering_array(options: Mapping[str, Sequence[Any]], strength: int, seed: int) -> list[dict[str, Any]]:
    import covertable  # here, since every worker collects these checks

    places = covertable.make([list(range(len(values))) for values in options.values()], strength=strength, salt=seed)
    return [{name: options[name][place] for name, place in zip(options, row, strict=True)} for row in places]


FAMILIES: dict[str, Family] = {}


def family(*names: str, **options: Sequence[Any]) -> Callable[[Callable[[Row], CallSpec]], Callable[[Row], CallSpec]]:
    """Register a builder under each name, which it reads as the option `name`. Its options override the common ones."""

    def register(build: Callable[[Row], CallSpec]) -> Callable[[Row], CallSpec]:
        for name in names:
            FAMILIES[name] = Family(build, {**COMMON, "name": (name,), **options})
        return build

    return register


def view_for(layout: str, rank: int) -> View | None:
    """What a layout's words leave open is contiguous."""
    words, order, margins = layout.split(), list(range(rank)), [(0, 0)] * rank
    if "channels-last" in words and rank > 2:
        order.append(order.pop(1))
    elif {"channels-last", "transposed"} & set(words):
        order[-2:] = order[:-3:-1]
    if rank and "sliced" in words:
        margins[-1] = (1, 2)
    if rank and "offset" in words:
        margins[0] = (margins[0][0] + 3, margins[0][1])
    step, repeated = 1 + ("stepped" in words), (max(0, rank - 2),) if "broadcast" in words else ()
    view = View(tuple(order), tuple(margins) if step > 1 or any(map(any, margins)) else (), step, repeated)
    return view if rank and view != View(tuple(range(rank))) else None


class Row:
    """A value for each option. What is no option, such as the size within its class, is left to `chance`."""

    def __init__(self, chosen: Mapping[str, Any], chance: random.Random, autocast: torch.dtype | None) -> None:
        self._chosen, self.chance, self._autocast = chosen, chance, autocast
        self.size: int = chance.choice(SIZES[chosen["size"]])
        # Under autocast an input is float32, or the reduced output of an earlier layer.
        self.dtype: torch.dtype = (
            chance.choice((torch.float32, autocast)) if autocast else getattr(torch, self["dtype"])
        )

    def __getitem__(self, option: str) -> Any:
        return self._chosen[option]

    def pick(self, *options: str) -> dict[str, Any]:
        return {option: self[option] for option in options}

    def sizes(self, count: int, at: int | None = None, most: int = 2**17, budget: int = _MOST_ELEMENTS) -> list[int]:
        """The row's size at one place, by default that of the option `where`, and small sizes at the others."""
        at = (self["where"] if at is None else at) % count
        sizes = [
            self.chance.choice({"odd": (2, 3, 5), "aligned": (8, 16), "ones": (1, 1, 2)}[self["rest"]])
            for _ in range(count)
        ]
        sizes[at] = self.size if self.size <= most else most - self.chance.randrange(3)
        others = [place for place in range(count) if place != at]
        while math.prod(sizes) > max(budget, 2 * sizes[at]):
            place = max(others, key=sizes.__getitem__)
            sizes[place] = (sizes[place] + 1) // 2
        return sizes

    def first(self, shape: Sequence[int], values: Values | None = None, *, written: bool = False) -> TensorSpec:
        """The main operand. One that is written needs no gradient, and cannot be broadcast."""
        layout = "contiguous" if written and self["layout"] == "broadcast" else self["layout"]
        return self._operand(shape, values, layout, self.dtype, not written)

    def other(self, shape: Sequence[int], values: Values | None = None, *, gradient: bool = True) -> TensorSpec:
        return self._operand(shape, values, self["others"], self.dtype, gradient)

    def weight(self, shape: Sequence[int], values: Values | None = None, *, gradient: bool = True) -> TensorSpec:
        """It stays float32 under autocast."""
        layout = "channels-last" if self["others"] == "transposed" and len(shape) > 2 else self["others"]
        return self._operand(shape, values, layout, torch.float32 if self._autocast else self.dtype, gradient)

    def indices(self, shape: Sequence[int], low: int, high: int, *, distinct: bool = False) -> TensorSpec:
        dtype = getattr(torch, self._chosen.get("index_dtype", "int64"))
        values = "distinct_integers" if distinct else "integers", low, high
        return self._operand(shape, values, self["others"], dtype, False)

    def mask(self, shape: Sequence[int], first: bool = True, share: float = 0.4) -> TensorSpec:
        return self._operand(shape, ("two_values", first, not first, share), self["others"], torch.bool, False)

    def call(self, path: str, *args: Any, **kwargs: Any) -> CallSpec:
        upstream: Any = "contiguous" if self["pass"] == "forward" else self["pass"]
        return CallSpec(path, args, kwargs, self._autocast, upstream)

    def without_gradients(self, call: CallSpec) -> CallSpec:
        return call.with_tensors(lambda one: replace(one, requires_grad=False))

    def _operand(
        self, shape: Sequence[int], values: Values | None, layout: str, dtype: torch.dtype, gradient: bool
    ) -> TensorSpec:
        is_float = dtype.is_floating_point
        values = values or (NORMAL if is_float else ("whole_numbers",))
        gradient = gradient and is_float and self["pass"] != "forward"
        return TensorSpec(dtype, tuple(shape), values, view_for(layout, len(shape)), gradient)
