"""Arithmetic, reductions, indexing, sampling, copies and casts, and the optimizers' kernels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from torchvet.calls.description import CallSpec, TensorSpec, Values
from torchvet.testing.combinations.rows import FLOATS, INTEGERS, Row, family, view_for

F = "nn.functional."
BOTH = (False, True)
ANY = (*FLOATS, *INTEGERS)
NUMBERS = ANY[:-1]
POSITIVE: Values = ("uniform_values", 0.5, 2.0)
SHAPES: dict[str, Any] = {"where": (0, 1, -1), "rank": (1, 2, 3, 4, 5)}
ALONG: dict[str, Any] = {**SHAPES, "dim": (0, 1, -1)}


def _along(row: Row, most: int = 2**17) -> tuple[list[int], int]:
    """A shape, and one of its dimensions."""
    return row.sizes(row["rank"], most=most), min(row["dim"], row["rank"] - 1)


def _with(shape: list[int], dim: int, size: int) -> list[int]:
    changed = list(shape)
    changed[dim] = size
    return changed


@family(
    "activations",
    **SHAPES,
    dtype=FLOATS,
    function=("relu", "silu", "elu", "leaky_relu", "hardswish", "mish"),
    inplace=BOTH,
)
@family(
    "smooth-activations",
    **SHAPES,
    dtype=FLOATS,
    function=("gelu", "tanh gelu", "softplus", "logsigmoid"),
    inplace=(False,),
)
def _activation(row: Row) -> CallSpec:
    inputs = row.first(row.sizes(row["rank"]), ("normal_values", 3.0, 0.0), written=row["inplace"])
    options = {"inplace": True} if row["inplace"] else {"approximate": "tanh"} if " " in row["function"] else {}
    return row.call(F + row["function"].split()[-1], inputs, **options)


@family(
    "functions", **SHAPES, dtype=FLOATS, function=("tanh", "sigmoid", "exp", "erf", "sin", "cos", "abs"), inplace=BOTH
)
@family("roots", **SHAPES, dtype=FLOATS, function=("sqrt", "rsqrt", "log", "log1p", "reciprocal", "neg"), inplace=BOTH)
def _unary(row: Row) -> CallSpec:
    values = POSITIVE if row["name"] == "roots" else ("normal_values", 2.0, 0.0)
    inputs = row.first(row.sizes(row["rank"]), values, written=row["inplace"])
    return row.call(f"Tensor.{row['function']}{'_' * row['inplace']}", inputs)


_OPERANDS = (
    "alike",
    "row",
    "column",
    "number",
    "scalar tensor",
    "scalar on the CPU",
    "first scalar on the CPU",
    *("float32", "int32", "out"),
)


@family("add", "sub", "mul", **SHAPES, dtype=NUMBERS, operand=_OPERANDS, inplace=BOTH)
@family("div", "pow", **SHAPES, dtype=FLOATS, operand=_OPERANDS, inplace=BOTH)
@family(
    "comparisons",
    **SHAPES,
    dtype=ANY,
    operand=_OPERANDS,
    inplace=(False,),
    function=("eq", "ne", "lt", "ge"),
    crossed={"function": (), "operand": (), "size": ("prime",)},
)
def _binary(row: Row) -> CallSpec:
    name, kind, is_float = row["name"], row["operand"], row.dtype.is_floating_point
    # The gradient of a scalar is a sum that overflows float16.
    shape, values = row.sizes(row["rank"]), POSITIVE if name in ("div", "pow") else None
    values = ("integers", 0, 3) if name == "comparisons" else values
    other_shape = {"row": shape[-1:], "column": [*shape[:-1], 1]}.get(kind, [] if "scalar" in kind else shape)
    other: Any = row.other(other_shape, values, gradient="scalar" not in kind)
    if kind == "number":
        other = row.chance.choice((0, 2) if name == "comparisons" else (2, 3, 0.5) if is_float else (2, 3))
    elif kind == "int32":
        other = replace(other, dtype=torch.int32, values=("integers", 1, 3), requires_grad=False)
    elif kind.endswith("on the CPU"):
        other = replace(other, on_cpu=True)
    elif kind == "float32" and (is_float or not row["inplace"]):
        other = replace(other, dtype=torch.float32)
    options = {"alpha": 3} if name in ("add", "sub") and row.chance.random() < 0.4 else {}
    path = row["function"] if name == "comparisons" else name
    operands = row.first(shape, values, written=row["inplace"]), other
    if kind == "out" and not row["inplace"] and name != "comparisons":
        return row.without_gradients(row.call(name, *operands, **options, out=row.first(shape, written=True)))
    if kind.startswith("first") and not row["inplace"]:
        operands = operands[::-1]
    call = row.call(f"Tensor.{path}{'_' * row['inplace']}", *operands, **options)
    # torch's own gradient of `pow` cannot take a base on the CPU.
    is_forward = row["inplace"] or name == "comparisons" or (name == "pow" and kind.endswith("on the CPU"))
    return row.without_gradients(call) if is_forward else call


@family(
    "updates",
    **SHAPES,
    dtype=FLOATS,
    function=("addcmul", "addcdiv", "lerp", "clamp", "clamp_min", "maximum"),
    inplace=BOTH,
)
def _update(row: Row) -> CallSpec:
    name, shape = row["function"], row.sizes(row["rank"])
    inplace, one, other = row["inplace"] and name != "maximum", row.other(shape), row.other(shape, POSITIVE)
    operands = {"lerp": (one, 0.3), "clamp": (-0.53, 0.71), "clamp_min": (-0.53,), "maximum": (one,)}.get(
        name, (one, other)
    )
    options = {"value": -0.5} if name.startswith("add") else {}
    call = row.call(f"Tensor.{name}{'_' * inplace}", row.first(shape, written=inplace), *operands, **options)
    return row.without_gradients(call) if inplace else call


@family(
    "integer-arithmetic",
    **SHAPES,
    dtype=("int64", "int32", "int16", "int8", "uint8"),
    function=(
        *("floor_divide", "remainder", "fmod", "true_divide", "minimum", "clamp_min", "pow"),
        *("bitwise_and", "bitwise_xor", "bitwise_left_shift", "logical_or"),
    ),
    operand=("alike", "row", "number"),
)
def _integer_arithmetic(row: Row) -> CallSpec:
    name, shape = row["function"], row.sizes(row["rank"])
    values = ("integers", 1, 3) if name in ("pow", "bitwise_left_shift") else None
    is_number = row["operand"] == "number" and name not in ("minimum", "logical_or")
    other = 3 if is_number else row.other(shape if row["operand"] == "alike" else shape[-1:], values)
    return row.call(name, row.first(shape, values or ("integers", -100 * row.dtype.is_signed, 100)), other)


@family(
    "views",
    where=(0, 1, -1),
    rank=(2, 0, 1, 4),
    dtype=ANY,
    function=("unsqueeze", "expand", "flatten", "squeeze", "clone", "select", "narrow", "chunk", "unfold", "diagonal"),
    crossed={"function": (), "rank": (0,), "layout": ("offset",)},
)
def _view(row: Row) -> CallSpec:
    name, shape = row["function"], row.sizes(row["rank"]) if row["rank"] else []
    arguments: dict[str, tuple[Any, ...]] = {"unsqueeze": (-1,), "expand": ([2, *shape],)}
    if shape:
        half = shape[-1] // 2
        arguments |= {"select": (-1, half), "narrow": (-1, half, shape[-1] - half), "chunk": (3, 0)}
        arguments |= {"unfold": (-1, min(3, shape[-1]), 2)} | ({"diagonal": (0, 0, -1)} if len(shape) > 1 else {})
    name = name if name in (*arguments, "squeeze", "clone") else "flatten"
    return row.call(f"Tensor.{name}", row.first(shape), *arguments.get(name, ()))


@family(
    "blocks",
    where=(0, 1, 2, -1),
    dtype=FLOATS,
    function=("pixel_shuffle", "pixel_unshuffle", "unfold", "fold", "prelu", "glu", "normalize"),
)
def _blocks(row: Row) -> CallSpec:
    name, (batch, channels, height, width) = row["function"], row.sizes(4, budget=2**14)
    calls: dict[str, tuple[Any, ...]] = {
        "pixel_shuffle": ([batch, 4 * channels, height, width], 2),
        "pixel_unshuffle": ([batch, channels, 2 * height, 2 * width], 2),
        "unfold": ([batch, channels, height, width], (1, 3), 1, (0, 1)),
        "fold": ([batch, 3 * channels, height * width], (height, width), (1, 3), 1, (0, 1)),
        "prelu": ([batch, channels, height, width], row.other([row.chance.choice((1, channels))])),
        "glu": ([batch, 2 * channels, height, width], 1),
        "normalize": ([batch, channels + 2, height, width],),
    }
    shape, *arguments = calls[name]
    return row.call(f"{F}{name}", row.first(shape), *arguments)


_OVER: dict[str, Any] = {**SHAPES, "dim": (None, 0, 1, -1, (0, -1), (-2, -1)), "keepdim": BOTH}


@family("sum", "amax", "any", "all", **_OVER, dtype=ANY)
@family("mean", "logsumexp", **_OVER, dtype=(*FLOATS, "autocast"))
@family("var", "std", **_OVER, dtype=FLOATS, correction=(0, 1))
@family("linalg.vector_norm", **_OVER, dtype=FLOATS, ord=(2, 1, float("inf")))
def _reduction(row: Row) -> CallSpec:
    name, rank = row["name"], row["rank"]
    dims = range(rank) if row["dim"] is None else [row["dim"]] if isinstance(row["dim"], int) else row["dim"]
    shape, dims = row.sizes(rank), sorted({dim % rank for dim in dims})
    options = row.pick(
        "keepdim", *{"var": ["correction"], "std": ["correction"], "linalg.vector_norm": ["ord"]}.get(name, [])
    )
    values: Values | None = ("normal_values", 0.25, 0.0) if row.dtype.is_floating_point else None
    if name in ("any", "all"):  # a few elements decide
        values = "two_values", int(name == "all"), int(name == "any"), round(0.7 / max(1, shape[dims[-1]]), 7)
    inputs = row.first(_with(shape, dims[-1], max(shape[dims[-1]], 3)) if name in ("var", "std") else shape, values)
    if inputs.view and inputs.view.repeated and name == "std":  # no derivative where all are equal
        inputs = replace(inputs, view=None)
    if row["dim"] is None and name not in ("amax", "logsumexp"):
        del options["keepdim"]
    else:
        options["dim"] = dims[0] if len(dims) == 1 else dims
    call = row.call(name, inputs, **options)
    return row.without_gradients(call) if name in ("any", "all") else call


@family("max", "min", "argmax", "argmin", **SHAPES, dim=(None, 0, 1, -1), keepdim=BOTH, dtype=NUMBERS)
def _extreme(row: Row) -> CallSpec:
    options = {} if row["dim"] is None else {"dim": min(row["dim"], row["rank"] - 1), **row.pick("keepdim")}
    # All below zero, or all above, so that a wrong start of the search shows.
    values = ("normal_values", 1.0, -9.0 if "max" in row["name"] else 9.0) if row.dtype.is_floating_point else None
    call = row.call(row["name"], row.first(row.sizes(row["rank"]), values), **options)
    return row.without_gradients(call) if "arg" in row["name"] else call


@family("cumsum", **ALONG, dtype=ANY)
@family("cumprod", "prod", **ALONG, dtype=FLOATS)
def _scan(row: Row) -> CallSpec:
    # GPUs keep a scan's partial results in half precision.
    shape, dim = _along(row, 257 if row.dtype.is_floating_point and row.dtype.itemsize < 4 else 2**17)
    spread = min(0.3, max(1, shape[dim]) ** -0.5)
    values = ("uniform_values", 1 - spread, 1 + spread) if "prod" in row["name"] else None
    return row.call(row["name"], row.first(shape, values), dim)


@family("ranks", **ALONG, dtype=NUMBERS, function=("median", "cummax", "cummin", "argsort", "kthvalue"))
def _rank(row: Row) -> CallSpec:
    shape, dim = _along(row)
    arguments = (-(-shape[dim] // 3), dim) if row["function"] == "kthvalue" else (dim,)
    return row.without_gradients(row.call(row["function"], row.first(shape), *arguments))


@family("sort", **ALONG, dtype=NUMBERS, descending=BOTH, stable=BOTH)
@family("topk", **ALONG, dtype=NUMBERS, largest=BOTH, k=(1, 5, 50, 300))
def _sort(row: Row) -> CallSpec:
    shape, dim = _along(row)
    if row["name"] == "sort":
        call = row.call("sort", row.first(shape), dim=dim, **row.pick("descending", "stable"))
    else:
        call = row.call("topk", row.first(shape), min(row["k"], shape[dim]), dim=dim, **row.pick("largest"))
    return call


@family(
    "searching",
    **SHAPES,
    dtype=NUMBERS,
    function=("nonzero", "unique", "count_nonzero", "bincount", "searchsorted", "isin"),
)
def _search(row: Row) -> CallSpec:
    name, shape = row["function"], row.sizes(row["rank"])
    inputs = replace(row.first(shape, ("integers", 0, 2 if "nonzero" in name else 100)), requires_grad=False)
    if name == "bincount":
        dtype = torch.int64 if row.dtype.is_floating_point else row.dtype
        return row.call(name, replace(row.first([row.size], inputs.values, written=True), dtype=dtype), minlength=7)
    if name in ("searchsorted", "isin"):
        steps = TensorSpec(row.dtype, (30,), ("even_steps", 0, 87))
        return row.call(name, *((inputs, steps) if name == "isin" else (steps, inputs)))
    return row.call(name, inputs, **({"return_inverse": True, "return_counts": True} if name == "unique" else {}))


def _count(row: Row, length: int) -> int:
    """Of indices into a dimension. Each place is hit a few times at most, since half precision cannot count far."""
    return max(1, length // 2) if row.chance.random() < 0.5 else length + 3


@family("index_select", **ALONG, dtype=ANY, index_dtype=("int64", "int32"))
@family("gather", **ALONG, dtype=ANY)
def _lookup(row: Row) -> CallSpec:
    shape, dim = _along(row)
    count = _count(row, shape[dim])
    index_shape = _with(shape, dim, count) if row["name"] == "gather" else [count]
    return row.call(row["name"], row.first(shape), dim, row.indices(index_shape, 0, shape[dim] - 1))


@family("scatter", "scatter_add", "index_add", "index_copy", "index_fill", **ALONG, dtype=ANY, inplace=BOTH)
@family(
    "scatter_reduce", **ALONG, dtype=NUMBERS, inplace=BOTH, reduce=("sum", "mean", "amax", "amin"), include_self=BOTH
)
def _scatter(row: Row) -> CallSpec:
    name, (shape, dim) = row["name"], _along(row)
    dim = -1 if name == "scatter" else dim  # along which indices can be kept distinct
    is_distinct = name in ("scatter", "index_copy", "index_fill")
    source_shape = _with(shape, dim, -(-shape[dim] // 2) if is_distinct else _count(row, shape[dim]))
    indices = row.indices(
        source_shape if "scatter" in name else [source_shape[dim]], 0, shape[dim] - 1, distinct=is_distinct
    )
    is_number = name == "index_fill" or (name == "scatter" and row.chance.random() < 0.3)
    options = row.pick("reduce", "include_self") if name == "scatter_reduce" else {}
    arguments = row.first(shape, written=row["inplace"]), dim, indices, 1 if is_number else row.other(source_shape)
    call = row.call(f"Tensor.{name}{'_' * row['inplace']}", *arguments, **options)
    return row.without_gradients(call) if row["inplace"] else call


_KEYS = ("rows", "negative", "columns", "pairs", "mask", "row mask", "slice", "indices on the CPU")


@family("getitem", where=(0, 1, -1), rank=(2, 3, 4), dtype=ANY, key=_KEYS)
@family("setitem", where=(0, 1, -1), rank=(2, 3, 4), dtype=ANY, key=_KEYS, source=("number", "tensor"))
def _subscript(row: Row) -> CallSpec:
    shape, is_write = row.sizes(row["rank"]), row["name"] == "setitem"
    count = max(1, shape[0] // 2) if is_write else _count(row, shape[0])
    rows, columns = row.indices([count], 0, shape[0] - 1, distinct=is_write), -(-shape[-1] // 2)
    # Each with the shape of what it picks, or of a part that is broadcast to that.
    keys: dict[str, tuple[Any, list[int]]] = {
        "rows": (rows, [count, *shape[1:]]),
        "negative": (row.indices([count], -shape[0], -1, distinct=is_write), shape[1:]),
        "columns": ((..., row.indices([columns], 0, shape[-1] - 1, distinct=is_write)), [*shape[:-1], columns]),
        "pairs": ((rows, row.indices([count], 0, shape[1] - 1)), [count, *shape[2:]]),
        "mask": (row.mask(shape), []),
        "row mask": (row.mask(shape[:1]), shape[1:]),
        "slice": ((slice(shape[0] // 2, None), ..., slice(None, None, 2)), [*shape[1:-1], columns]),
        "indices on the CPU": (replace(rows, on_cpu=True, view=None), shape[-1:]),
    }
    key, picked = keys[row["key"]]
    if not is_write:
        return row.call("Tensor.__getitem__", row.first(shape), key)
    source = 1 if row["source"] == "number" else row.other(picked, gradient=False)
    return row.call("Tensor.__setitem__", row.first(shape, written=True), key, source)


@family("index_put", where=(0, 1, -1), rank=(2, 3), dtype=NUMBERS, accumulate=BOTH, index_dtype=("int64", "int32"))
def _index_put(row: Row) -> CallSpec:
    shape = row.sizes(row["rank"])
    count = shape[0] + 3 if row["accumulate"] else -(-shape[0] // 2)
    indices = row.indices([count], 0, shape[0] - 1, distinct=not row["accumulate"])
    return row.call("index_put", row.first(shape), (indices,), row.other([count, *shape[1:]]), **row.pick("accumulate"))


@family(
    "masks",
    **SHAPES,
    dtype=ANY,
    function=("masked_fill", "masked_fill_", "where", "masked_select", "masked_scatter"),
    whole=BOTH,
)
def _masked(row: Row) -> CallSpec:
    name, shape = row["function"], row.sizes(row["rank"])
    inputs, mask = row.first(shape, written=name.endswith("_")), row.mask(shape if row["whole"] else shape[-1:])
    fill = row.chance.choice((float("-inf"), torch.finfo(row.dtype).min)) if row.dtype.is_floating_point else 1
    more = () if name == "masked_select" else (fill,) if "fill" in name else (row.other(shape),)
    return row.call(f"Tensor.{name}", inputs, mask, *more)


@family("cat", "stack", **ALONG, dtype=ANY, parts=("two", "many", "with an empty one", "mixed dtypes"))
def _join(row: Row) -> CallSpec:
    (shape, dim), is_cat = _along(row), row["name"] == "cat"
    lengths = {"many": [1, 2, 1, 3, 1] if row.size < 5000 else [1, 2], "with an empty one": [0, 3]}.get(
        row["parts"], [2]
    )
    others = [row.other(_with(shape, dim, length) if is_cat else shape) for length in lengths]
    others = [replace(one, view=None) if 0 in one.shape else one for one in others]
    if row["parts"] == "mixed dtypes":
        others[0] = replace(others[0], dtype=torch.float32)
    return row.call(row["name"], [row.first(shape), *others], dim)


@family(
    "rearranging",
    **ALONG,
    dtype=ANY,
    function=("flip", "roll", "repeat", "repeat_interleave", "tril", "triu", "reshape"),
)
def _rearrange(row: Row) -> CallSpec:
    name, (shape, dim) = row["function"], _along(row)
    shape = [3, *shape] if name.startswith("tri") and len(shape) == 1 else shape
    arguments = {
        "flip": ([dim],),
        "roll": (-3, dim),
        "repeat": (_with([1] * len(shape), dim, 2),),
        "repeat_interleave": (2, dim),
        "reshape": (-1,),
    }
    return row.call(f"Tensor.{name}", row.first(shape), *arguments.get(name, (row.chance.choice((-1, 0, 1)),)))


_CAST: dict[str, Any] = {
    # A cast has a kernel for each two dtypes.
    "crossed": {"dtype": (), "target": (), "layout": ("transposed", "offset")},
    **SHAPES,
    "dtype": (*ANY, "int16", "int8"),
    "target": (*ANY, "int16", "int8"),
    "pass": ("forward",),
}


@family("to", **_CAST, way=("on the device", "upload", "copy", "channels-last"))
@family("copy_", **_CAST, way=("on the device", "upload", "broadcast", "number"))
def _copy(row: Row) -> CallSpec:
    shape, target, way = row.sizes(row["rank"]), getattr(torch, row["target"]), row["way"]
    # Every dtype holds these, apart from the fraction.
    values = ("uniform_values", 0.0, 100.0) if row.dtype.is_floating_point else ("integers", 0, 100)
    if row["name"] == "to":
        formats = {4: torch.channels_last, 5: torch.channels_last_3d} if way == "channels-last" else {}
        options = {"memory_format": formats.get(len(shape), torch.contiguous_format)} if way == "channels-last" else {}
        source = replace(row.first(shape, values), on_cpu=way == "upload")
        return row.call("Tensor.to", source, "cpu", target, copy=way != "on the device", **options)
    source = replace(row.other(shape[-1:] if way == "broadcast" else shape, values), on_cpu=way == "upload")
    destination = replace(row.first(shape, ("whole_numbers",), written=True), dtype=target)
    return (
        row.call("Tensor.fill_", destination, 1) if way == "number" else row.call("Tensor.copy_", destination, source)
    )


# Each call is made 32 times, so these stay small. The area `rng` has the long draws.
@family(
    "sampling",
    **SHAPES,
    dtype=FLOATS,
    size=("power of two", "prime"),
    function=("normal_", "uniform_", "bernoulli_", "exponential_", "bernoulli", "randn_like", "dropout"),
)
def _sample(row: Row) -> CallSpec:
    name, shape = row["function"], row.sizes(row["rank"], most=521, budget=60 if row["rest"] == "bulky" else 600)
    inputs = row.first(shape, ("uniform_values", 0.1, 0.9), written=name != "dropout")
    arguments = {
        "normal_": (2.0, 3.0),
        "uniform_": (-2.0, 5.0),
        "bernoulli_": (0.3,),
        "exponential_": (2.0,),
        "dropout": (0.3,),
    }
    return row.call(
        ("Tensor." if name.endswith("_") else F if name == "dropout" else "") + name, inputs, *arguments.get(name, ())
    )


@family("multinomial", dtype=FLOATS, size=("small", "beside a power of two", "prime"), replacement=BOTH, samples=(1, 2))
def _multinomial(row: Row) -> CallSpec:
    weights = row.first([8, row.size], ("two_values", 1.0, 0.01, 0.8), written=True)
    return row.call("multinomial", weights, row["samples"], **row.pick("replacement"))


def _lists(row: Row, *values: Values | None) -> list[list[TensorSpec]]:
    """Parameters of several shapes, and like lists. GPUs split a list at some 24 to 110 tensors."""
    shapes = [row.sizes(2, 0), [], row.sizes(4, 1, 17), *([size % 7 + 1] for size in range(120))][: row["count"]]
    lists = [[row.first(shape, one, written=True) for shape in shapes] for one in values]
    if row["mixed"]:  # GPUs then leave their fast path
        lists[1:] = [[replace(one, view=view_for(row["others"], len(one.shape))) for one in rest] for rest in lists[1:]]
    return lists


_LISTS: dict[str, Any] = {"dtype": FLOATS, "pass": ("forward",)}


@family(
    "foreach",
    count=(1, 3, 120),
    **_LISTS,
    mixed=BOTH,
    function=("add_", "mul_", "div_", "lerp_", "addcmul_", "addcdiv_", "sqrt", "norm"),
)
def _foreach(row: Row) -> CallSpec:
    name, (first, second, third) = row["function"], _lists(row, POSITIVE, None, POSITIVE)
    numbers = [0.5 + place / 8 for place in range(len(first))]
    factors = row.chance.choice((0.9, numbers, third))
    arguments = {
        "lerp_": (second, 0.1),
        "addcmul_": (second, third, 0.1),
        "addcdiv_": (second, third, numbers),
        "sqrt": (),
        "norm": (2,),
    }
    return row.call(f"_foreach_{name}", first, *arguments.get(name, (factors,)))


@family(
    "fused-optimizers",
    **_LISTS,
    # These kernels want dense tensors with equal strides.
    layout=("contiguous", "channels-last", "offset"),
    count=(1, 3, 40),
    mixed=(False,),
    function=("adam", "adamw", "sgd"),
    weight_decay=(0.0, 0.1),
    maximize=BOTH,
    variant=BOTH,
    scaler=("none", "scaled", "overflowed"),
)
def _fused_step(row: Row) -> CallSpec:
    if row["function"] == "sgd":  # the CPU's own kernel is wrong in half precision
        row.dtype = torch.float32
    weights, gradients, momenta, squares, largest = _lists(row, None, None, None, POSITIVE, POSITIVE)
    options = row.pick("weight_decay", "maximize") | {"lr": 0.5}
    if row["scaler"] != "none":
        numbers = {"grad_scale": 4.0, "found_inf": float(row["scaler"] == "overflowed")}
        options |= {name: TensorSpec(torch.float32, (), ("listed_values", one)) for name, one in numbers.items()}
    if row["function"] == "sgd":
        options |= {"momentum": 0.9, "dampening": 0.0, "nesterov": row["variant"], "is_first_step": False}
        return row.call("_fused_sgd_", weights, gradients, momenta, **options)
    steps = [TensorSpec(torch.float32, (), ("listed_values", 3.0))] * len(weights)
    options |= {"beta1": 0.9, "beta2": 0.99, "eps": 1e-8, "amsgrad": row["variant"]}
    lists = weights, gradients, momenta, squares, largest if row["variant"] else [], steps
    return row.call(f"_fused_{row['function']}_", *lists, **options)
