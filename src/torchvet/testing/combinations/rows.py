"""The options that all operators have, and one row of a covering array, from which a call is built."""

from __future__ import annotations

import itertools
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
FLOATS = ("float32", "float16", "bfloat16", "float64")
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
# A bulky call has this many times the elements.
_BULK = 16


@dataclass(frozen=True)
class Family:
    build: Callable[[Row], CallSpec]
    options: Mapping[str, Sequence[Any]]
    # Options whose values all meet, at level standard too. No values stand for all of an option's.
    crossed: Mapping[str, Sequence[Any]]

    def calls(self, backend: Backend, strength: int, seed: int) -> Iterator[CallSpec]:
        """Every `strength` values of different options meet in a call. Only dtypes that the backend has are used."""
        autocast = backend.autocast_dtypes()
        for number, chosen in enumerate(covering_array(self._options_for(backend), strength, seed)):
            yield self.build(Row(chosen, random.Random(seed * 100_003 + number), autocast))

    def twins(self, backend: Backend, seed: int) -> Iterator[CallSpec]:
        """One call, and then the same with one option changed. A cache of kernels must tell them apart."""
        options = self._options_for(backend)
        plain = _plain(options)
        varied = [name for name in options if name not in ("size", "rest", "where", "others", "pass", "function")]
        for chosen in [plain, *(plain | {name: one} for name in varied for one in options[name][1:3])]:
            yield self.build(Row(chosen, random.Random(seed), backend.autocast_dtypes()))

    def crossings(self, backend: Backend, seed: int) -> Iterator[CallSpec]:
        """Some options in all their combinations, where pairs are too few. The others are plain."""
        options = self._options_for(backend)
        plain = _plain(options) | {"rank": max(options.get("rank", (0,))[:3])}
        forms = {name: options[name] for name in ("function", "inplace") if name in options}
        tables: list[Mapping[str, Sequence[Any]]] = [
            # Half precision would hide the small error of a long sum.
            {"size": options["size"][-1:], "where": options.get("where", (0,))},
            forms
            | {"rest": ("bulky",), "rank": (min(4, max(options.get("rank", (0,)))),), "dtype": options["dtype"][:2]},
        ]
        if "function" in options:
            tables.append(
                forms | {"dtype": options["dtype"], "size": ("one", "beside a power of two"), "rest": ("ones",)}
            )
        if self.crossed:
            tables.append({name: ones or options[name] for name, ones in self.crossed.items()})
        rows = (
            dict(zip(table, values, strict=True)) for table in tables for values in itertools.product(*table.values())
        )
        # A kernel for long inputs has its own code for each option.
        own = {name: ones for name, ones in options.items() if name not in (*COMMON, "where", "rank")}
        long = (
            row | {"size": options["size"][-2], "where": where}
            for row in covering_array(own, 1, seed)
            for where in options.get("where", (0,))
        )
        for number, row in enumerate(itertools.chain(rows, long)):
            yield self.build(Row(plain | row, random.Random(seed + number), backend.autocast_dtypes()))

    def small_calls(self, backend: Backend, seed: int, **narrowed: Sequence[Any]) -> Iterator[CallSpec]:
        """Each value of the family's own options once, on contiguous tensors of its first dtype."""
        options = self._options_for(backend)
        options |= {name: options[name][:1] for name in ("layout", "others", "dtype", "rest")}
        options |= {"size": ("small",), "pass": options["pass"][:2], **narrowed}
        for number, chosen in enumerate(covering_array(options, 1, seed)):
            yield self.build(Row(chosen, random.Random(seed + number), ()))

    def on_empty_batches(self, backend: Backend, seed: int) -> Iterator[CallSpec]:
        """As a detector's head gets when it finds nothing, and an expert when no token comes to it."""
        return self.small_calls(backend, seed, size=("none",), where=(0,))

    def _options_for(self, backend: Backend) -> dict[str, Sequence[Any]]:
        absent = backend.absent_dtypes() | (set() if backend.autocast_dtypes() else {"autocast"})
        dtypes = (name for name in ("dtype", "target") if name in self.options)
        return {**self.options, **{name: [one for one in self.options[name] if one not in absent] for name in dtypes}}


def _plain(options: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """The first value of each option, but a small size and both passes."""
    wanted = {"size": "small", "pass": "contiguous"}
    return {
        name: wanted[name] if name in wanted and wanted[name] in values else values[0]
        for name, values in options.items()
    }


def covering_array(options: Mapping[str, Sequence[Any]], strength: int, seed: int) -> list[dict[str, Any]]:
    import covertable  # here, since every worker collects these checks

    places = covertable.make([list(range(len(values))) for values in options.values()], strength=strength, salt=seed)
    return [{name: options[name][place] for name, place in zip(options, row, strict=True)} for row in places]


FAMILIES: dict[str, Family] = {}


def family(
    *names: str, crossed: Mapping[str, Sequence[Any]] | None = None, **options: Sequence[Any]
) -> Callable[[Callable[[Row], CallSpec]], Callable[[Row], CallSpec]]:
    """Register a builder under each name, which it reads as the option `name`. Its options override the common ones."""

    def register(build: Callable[[Row], CallSpec]) -> Callable[[Row], CallSpec]:
        for name in names:
            FAMILIES[name] = Family(build, {**COMMON, "name": (name,), **options}, crossed or {})
        return build

    return register


def view_for(layout: str, rank: int) -> View | None:
    """What a layout's words leave open is contiguous."""
    if not rank:  # an element of a vector
        return View((), ((1, 0),)) if "offset" in layout or "sliced" in layout else None
    words, order, margins = layout.split(), list(range(rank)), [(0, 0)] * rank
    if "channels-last" in words and rank > 2:
        order.append(order.pop(1))
    elif {"channels-last", "transposed"} & set(words):
        order[-2:] = order[:-3:-1]
    if "sliced" in words:
        margins[-1] = (1, 2)
    if "offset" in words:
        margins[0] = (margins[0][0] + 3, margins[0][1])
    step, repeated = 1 + ("stepped" in words), (max(0, rank - 2),) if "broadcast" in words else ()
    view = View(tuple(order), tuple(margins) if step > 1 or any(map(any, margins)) else (), step, repeated)
    return view if view != View(tuple(range(rank))) else None


class Row:
    """A value for each option. What is no option, such as the size within its class, is left to `chance`."""

    def __init__(self, chosen: Mapping[str, Any], chance: random.Random, reduced: Sequence[torch.dtype]) -> None:
        self._chosen, self.chance = chosen, chance
        self.size: int = chance.choice(SIZES.get(chosen["size"], (0,)))
        self._autocast = autocast = chance.choice(reduced) if chosen["dtype"] == "autocast" else None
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
        if self["rest"] == "bulky":  # no dimension is long, and yet there are many elements, as in a batch of images
            side = min(most, math.ceil((_BULK * budget / (3 if count > 2 else 1)) ** (1 / (count - (count > 2)))))
            return [3 if count > 2 and not place else side for place in range(count)]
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

    def mask(self, shape: Sequence[int]) -> TensorSpec:
        return self._operand(shape, ("two_values", True, False, 0.4), self["others"], torch.bool, False)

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
