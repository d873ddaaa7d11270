"""Products, convolutions, attention, norms, pooling, resizing, recurrent layers, embeddings and losses."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import torch

from torchvet.calls.description import CallSpec, TensorSpec, Values
from torchvet.testing.combinations.rows import FLOATS, Row, family

F = "nn.functional."
BOTH = (False, True)
PLACES = (0, 1, 2, 3)
POSITIVE: Values = ("uniform_values", 0.5, 1.5)
PROBABILITIES: Values = ("uniform_values", 0.05, 0.95)
REDUCTIONS = ("none", "mean", "sum")


def _scaled(terms: int) -> Values:
    """Weights that keep a sum of so many terms near 1."""
    return "normal_values", round(terms**-0.5, 5), 0.0


# Libraries turn to the matrix units only for a product that is large in every dimension.
@family("mm", where=PLACES, crossed={"rest": ("square",), "dtype": (), "pass": ("forward",)})
@family("bmm", where=PLACES)
@family("addmm", "baddbmm", where=PLACES, bias=("row", "column", "whole"), beta=(1, 0.5, 0), alpha=(1, -0.5))
def _matrix_products(row: Row) -> CallSpec:
    name = row["name"]
    rows, inner, columns, *batch = [512] * 3 if row["rest"] == "square" else row.sizes(3 + name.endswith("bmm"))
    factors = row.first([*batch, rows, inner]), row.other([*batch, inner, columns], _scaled(inner))
    if "add" not in name and row["pass"] == "forward" and row["dtype"] != "autocast" and row.chance.random() < 0.5:
        return row.call(name, *factors, out=row.other([*batch, rows, columns]))
    if "add" not in name:
        return row.call(name, *factors)
    shape = {"row": [columns], "column": [rows, 1], "whole": [*batch, rows, columns]}[row["bias"]]
    # With beta 0 the input is not read, and models pass one that is uninitialised.
    bias = row.other(shape) if row["beta"] else row.other(shape, ("two_values", math.nan, 1.0, 0.5), gradient=False)
    return row.call(name, bias, *factors, **row.pick("beta", "alpha"))


@family("matmul", where=PLACES, ranks=((1, 1), (2, 1), (1, 3), (3, 2), (2, 3), (4, 4), (5, 3)))
def _matmul(row: Row) -> CallSpec:
    (inner, rows, columns, batch), (left, right) = row.sizes(4), row["ranks"]
    first, second = [2, 1, batch, rows, inner][-left:], [2, batch, inner, columns][-right:] if right > 1 else [inner]
    return row.call("matmul", row.first(first), row.other(second, _scaled(inner)))


@family("einsum", where=PLACES, equation=("bik,bjk->bij", "bij,bjk->bik", "ibk,kj->bij", "bik,bik->bi", "bi,bj->bij"))
def _einsum(row: Row) -> CallSpec:
    sizes = dict(zip("bijk", row.sizes(4), strict=True))
    first, second = ([sizes[letter] for letter in term] for term in row["equation"].partition("->")[0].split(","))
    return row.call("einsum", row["equation"], row.first(first), row.other(second, _scaled(sizes["k"])))


@family("linear", where=PLACES, rank=(1, 2, 3, 4, 5), bias=BOTH)
def _linear(row: Row) -> CallSpec:
    inner, outer, tokens, batch = row.sizes(4)
    inputs = row.first([2, 1, batch, tokens, inner][-row["rank"] :])
    weight = row.weight([outer, inner], _scaled(inner))
    return row.call(f"{F}linear", inputs, weight, row.weight([outer]) if row["bias"] else None)


@family(
    *(f"conv{kind}{dims}d" for kind in ("", "_transpose") for dims in (1, 2, 3)),
    where=(0, 1, 2, 3, -1),
    kernel=(1, 2, 3, 5, "uneven"),
    stride=(1, 2),
    padding=(0, 1, "same"),
    dilation=(1, 2),
    groups=(1, 2, "depthwise"),
    bias=BOTH,
)
def _convolution(row: Row) -> CallSpec:
    name, stride, dilation = row["name"], row["stride"], row["dilation"]
    dims, is_transposed = int(name[-2]), "transpose" in name
    kernel = [1, 3, 7][-dims:] if row["kernel"] == "uneven" else [row["kernel"]] * dims
    # A large size leaves room for a wide kernel in one dimension only.
    wide = dims if row.size < 500 else min(dims, 2) if row.size < 5000 and max(kernel) < 5 else 1
    kernel = [1] * (dims - wide) + kernel[-wide:]
    spans = [(size - 1) * dilation for size in kernel]
    batch, inputs, outputs, *extent = row.sizes(3 + dims, budget=2**16 // math.prod(span + 1 for span in spans))
    groups = inputs if row["groups"] == "depthwise" else row["groups"]
    outputs = groups * row.chance.choice((1, 1, 2)) if row["groups"] == "depthwise" else -(-outputs // groups) * groups
    inputs = -(-inputs // groups) * groups
    padding = [span // 2 if row["padding"] == "same" else min(span, row["padding"]) for span in spans]
    # So that `extent` is the size of the smaller side.
    grown = [2 * pad - span if is_transposed else span - 2 * pad for pad, span in zip(padding, spans, strict=True)]
    extent = [size + max(0, more) for size, more in zip(extent, grown, strict=True)]
    channels = [inputs, outputs // groups] if is_transposed else [outputs, inputs // groups]
    weight = row.weight([*channels, *kernel], _scaled(inputs // groups * math.prod(kernel)))
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    if is_transposed:
        options["output_padding"] = row.chance.randrange(stride)
    elif row["padding"] == "same" and stride == 1:
        options["padding"] = "same"
    bias = row.weight([outputs]) if row["bias"] else None
    return row.call(f"{F}{name}", row.first([batch, inputs, *extent]), weight, bias, **options)


@family(
    "scaled_dot_product_attention",
    where=("batch", "heads", "queries", "keys", "both"),
    heads=("equal", "grouped", "one key head"),
    mask=(
        "none",
        "causal",
        "bool",
        "bool for each head",
        "padding",
        "float",
        "float for each head",
        "float for each row",
    ),
    # Fused kernels are chosen by the head's size, and work in tiles of up to 128 queries and keys.
    crossed={"mask": (), "head_size": (), "size": ("prime",), "where": ("tiles",)},
    head_size=(8, 40, 64, 72, 128, 256),
    values=("alike", "alike", "narrower"),
    scale=(None, 0.3),
    rank=(4, 4, 3, 5),
)
def _attention(row: Row) -> CallSpec:
    where, width = row["where"], row["head_size"]
    at = ("batch", "heads", "queries", "keys", "both", "tiles").index(where)
    most = {"both": 1031 if width < 128 else 257, "tiles": 150}.get(where, (2**19 if at > 1 else 2**15) // width)
    batch, heads, queries, keys = row.sizes(4, min(at, 3), most, budget=2**16 // width)
    # One query is a step of decoding. One key would leave nothing to weigh.
    queries, keys = keys if at > 3 else queries, keys if at >= 3 else keys + 2
    key_heads = {"equal": heads, "grouped": max(2, heads // 2), "one key head": 1}[row["heads"]]
    heads = heads if row["heads"] == "equal" else 2 * key_heads if key_heads > 1 else max(2, heads)
    outer = [1, batch][5 - row["rank"] :]
    shape = [*outer, heads, queries, keys] if "head" in row["mask"] else [queries, keys]
    shape = [*outer, 1, queries, keys] if "row" in row["mask"] else shape
    options: dict[str, object] = {"scale": row["scale"]} | ({"enable_gqa": True} if heads != key_heads else {})
    if row["mask"] == "causal":
        options["is_causal"] = True
    elif row["mask"].startswith("float"):
        options["attn_mask"] = row.other(shape, ("masked_values", 1.0, -math.inf, 0.3), gradient=False)
    elif row["mask"] != "none":
        options["attn_mask"] = row.mask([*outer, 1, 1, keys] if row["mask"] == "padding" else shape)
    query = row.first([*outer, heads, queries, width], ("normal_values", 0.5, 0.0))
    key, value = (
        row.other([*outer, key_heads, keys, last]) for last in (width, width // (1 + (row["values"] != "alike")))
    )
    return row.call(f"{F}scaled_dot_product_attention", query, key, value, **options)


@family("softmax", "log_softmax", where=PLACES, dim=(0, 1, -1), rank=(2, 3, 4), values=("plain", "large", "masked"))
def _softmax(row: Row) -> CallSpec:
    masked = ("masked_values", 1.0, -math.inf, 0.3) if row["dim"] == -1 else None
    values = {"plain": None, "large": ("normal_values", 4.0, 90.0), "masked": masked}[row["values"]]
    widened = {"dtype": torch.float32} if row.chance.random() < 0.3 else {}
    return row.call(row["name"], row.first(row.sizes(row["rank"]), values), row["dim"], **widened)


def _normalised(row: Row, shape: list[int]) -> TensorSpec:
    return row.first(shape, ("normal_values", 1.0, 0.0) if row["centred"] else ("normal_values", 2.0, 5.0))


@family("layer_norm", "rms_norm", where=PLACES, rank=(2, 3, 4), over=(1, 2), affine=(0, 1, 2), centred=BOTH)
def _layer_norm(row: Row) -> CallSpec:
    shape = row.sizes(row["rank"])
    shape[-1] = max(shape[-1], 4)  # with fewer, the gradient is nothing but rounding
    inner, names = shape[-row["over"] :], ("weight", "bias")[: min(row["affine"], 1 + (row["name"] == "layer_norm"))]
    parameters = {name: row.weight(inner) for name in names}
    return row.call(f"{F}{row['name']}", _normalised(row, shape), inner, **parameters, eps=1e-5)


@family("group_norm", where=(*PLACES, -1), rank=(3, 4, 5), groups=(1, 2, "all"), affine=BOTH, centred=BOTH)
def _group_norm(row: Row) -> CallSpec:
    shape = row.sizes(row["rank"])
    groups = shape[1] if row["groups"] == "all" else row["groups"]
    shape[1], shape[-1] = -(-shape[1] // groups) * groups, max(shape[-1], 4)
    parameters = [row.weight([shape[1]]) for _ in range(2 * row["affine"])]
    return row.call(f"{F}group_norm", _normalised(row, shape), groups, *parameters)


@family(
    *("batch_norm", "instance_norm"),
    where=(*PLACES, -1),
    rank=(2, 3, 4, 5),
    statistics=("updated", "frozen", "none"),
    affine=BOTH,
    centred=BOTH,
)
def _batch_norm(row: Row) -> CallSpec:
    is_batch = row["name"] == "batch_norm"
    shape = row.sizes(max(row["rank"], 3 - is_batch))
    along = -1 if len(shape) > 2 else 0
    shape[along] = max(shape[along], 4)
    # Modules make these contiguous, and cuDNN relies on that.
    mean, variance, weight, bias = (
        replace(row.weight([shape[1]], values, gradient=place > 1), view=None) if wanted else None
        for place, (values, wanted) in enumerate(
            [*[(one, row["statistics"] != "none") for one in (None, POSITIVE)], *[(None, row["affine"])] * 2]
        )
    )
    arguments = _normalised(row, shape), mean, variance, weight, bias, row["statistics"] != "frozen", 0.3
    return row.call(f"{F}{row['name']}", *arguments)


_RECURRENT_PASSES: dict[str, Any] = {"pass": ("forward", "contiguous", "transposed", "last only")}
_WINDOWS: dict[str, Any] = {
    "where": (0, 1, 2, -1),
    "kernel": (2, 3, "uneven"),
    "stride": (1, 2, None),
    "padded": BOTH,
    "ceil_mode": BOTH,
}


@family("max_pool1d", "max_pool2d", "max_pool3d", **_WINDOWS, dilation=(1, 2), return_indices=BOTH)
@family("avg_pool1d", "avg_pool2d", "avg_pool3d", **_WINDOWS, count_include_pad=BOTH, divisor_override=(None, None, 3))
def _pooling(row: Row) -> CallSpec:
    name, dims = row["name"], int(row["name"][-2])
    kernel = [1, 2, 3][-dims:] if row["kernel"] == "uneven" else [row["kernel"]] * dims
    kernel = kernel if row.size < 5000 else [*[1] * (dims - 1), kernel[-1]]
    if is_max := name.startswith("max"):
        options = row.pick("ceil_mode", "dilation", "return_indices")
    else:
        options = row.pick("ceil_mode", "count_include_pad", *["divisor_override"] * (dims > 1))
    batch, channels, *extent = row.sizes(2 + dims, budget=2**15 // math.prod(kernel))
    extent = [size + (window - 1) * options.get("dilation", 1) for size, window in zip(extent, kernel, strict=True)]
    inputs = row.first([batch, channels, *extent], ("untied_values",) if is_max else None)
    # Repeated rows would tie.
    inputs = (
        replace(inputs, view=inputs.view._replace(repeated=(0,))) if inputs.view and inputs.view.repeated else inputs
    )
    padding = [window // 2 * row["padded"] for window in kernel]
    return row.call(f"{F}{name}", inputs, kernel, row["stride"] or kernel, padding, **options)


@family("adaptive_avg_pool", "adaptive_max_pool", where=(0, 1, 2, -1), dims=(1, 2, 3), output=(1, 2, 3, 7))
def _adaptive_pooling(row: Row) -> CallSpec:
    inputs = row.first(row.sizes(2 + row["dims"]))
    return row.call(
        f"{F}{row['name']}{row['dims']}d",
        inputs,
        [*[1] * (row["dims"] - 1), row["output"]] if row.size > 500 else row["output"],
    )


@family("nearest", "nearest-exact", where=(0, 1, 2, -1), dims=(1, 2, 3), factor=(2.0, 0.5, 1.25, "size"))
@family("bilinear", "bicubic", where=(0, 1, 2, -1), factor=(2.0, 0.5, 1.25, "size"), align_corners=BOTH, antialias=BOTH)
@family("trilinear", where=(0, 1, 2, -1), dims=(1, 3), factor=(2.0, 0.5, 1.25, "size"), align_corners=BOTH)
def _interpolate(row: Row) -> CallSpec:
    mode, options = row["name"], {}
    if mode.startswith("bi"):
        # The CPU smooths only in float32.
        dims, options = 2, row.pick("align_corners") | {"antialias": row["antialias"] and row.dtype == torch.float32}
    elif (dims := row["dims"]) and mode == "trilinear":
        mode, options = "linear" if dims == 1 else mode, row.pick("align_corners")
    # A position in a long dimension has too few digits left in float32.
    batch, channels, *extent = row.sizes(2 + dims, most=4096 if row["where"] in (0, 1) else 257, budget=2**12)
    extent = [max(2, size) for size in extent]
    # With an odd ratio, rounding would decide which of two pixels is the nearest.
    sizes = [3 * size if mode.startswith("nearest") else size + 3 for size in extent]
    options |= {"size": sizes} if row["factor"] == "size" else {"scale_factor": row["factor"]}
    if mode.startswith("nearest") and row["factor"] == 1.25:
        options["scale_factor"] = 4.0
    return row.call(f"{F}interpolate", row.first([batch, channels, *extent]), mode=mode, **options)


@family("pad", where=(0, 1, 2, -1), dims=(1, 2, 3), mode=("constant", "reflect", "replicate", "circular"), crops=BOTH)
def _pad(row: Row) -> CallSpec:
    batch, channels, *extent = row.sizes(2 + row["dims"])
    extent = [max(2, size) for size in extent]
    widths = [row.chance.randrange(min(size, 4)) for size in reversed(extent) for _ in range(2)]
    options: dict[str, object] = row.pick("mode")
    if row["mode"] == "constant":
        widths[0], options["value"] = -1 if row["crops"] else widths[0], row.chance.choice((0.0, -1.5))
    return row.call(f"{F}pad", row.first([batch, channels, *extent]), widths, **options)


@family(
    "grid_sample",
    where=PLACES,
    dtype=("float32",),
    mode=("bilinear", "nearest", "bicubic"),
    padding_mode=("zeros", "border", "reflection"),
    align_corners=BOTH,
)
def _grid_sample(row: Row) -> CallSpec:
    batch, channels, height, width = row.sizes(4, most=4096 if row["where"] < 2 else 33, budget=2**12)
    # These points lie on no border between pixels, where the gradient jumps.
    grid = row.other([batch, 3, 4, 2], ("two_values", -0.8137, 1.2291, 0.5))
    options = row.pick("mode", "padding_mode", "align_corners")
    return row.call(f"{F}grid_sample", row.first([batch, channels, height, width]), grid, **options)


@family(
    "lstm",
    "gru",
    **_RECURRENT_PASSES,
    where=(0, 1, 2, 3),
    layers=(1, 2),
    bidirectional=BOTH,
    batch_first=BOTH,
    bias=BOTH,
)
def _recurrent(row: Row) -> CallSpec:
    steps, hidden, batch, width = row.sizes(
        4, most=(9, 65, 1031, 1031)[row["where"]], budget=2**11 if row["rest"] != "bulky" else 2**7
    )
    gates, sides = (4 if row["name"] == "lstm" else 3) * hidden, 1 + row["bidirectional"]
    weights = [
        replace(row.weight(shape, _scaled(shape[-1])), view=None)
        for layer in range(row["layers"])
        for _ in range(sides)
        for shape in ([gates, hidden * sides if layer else width], [gates, hidden], *[[gates]] * 2 * row["bias"])
    ]
    # cuDNN wants the state contiguous, and all of one dtype.
    dtype = weights[0].dtype
    state = replace(row.other([row["layers"] * sides, batch, hidden]), view=None, dtype=dtype)
    inputs = replace(row.first([batch, steps, width] if row["batch_first"] else [steps, batch, width]), dtype=dtype)
    options = row["bias"], row["layers"], 0.0, row["pass"] != "forward", row["bidirectional"], row["batch_first"]
    return row.call(row["name"], inputs, [state, state] if row["name"] == "lstm" else state, weights, *options)


def _table(row: Row) -> tuple[int, int, int]:
    """Tokens, rows and width. A row is used a few times, since half precision cannot count far."""
    tokens, rows, width = row.sizes(3, budget=2**16)
    return max(tokens, 4), max(rows, tokens // 8, 3), width


_LOOKUP: dict[str, Any] = {
    "where": (0, 1, 2),
    "dtype": FLOATS,
    "padding_idx": (None, 0, -1),
    "index_dtype": ("int64", "int32"),
}


@family("embedding", **_LOOKUP, scale_grad_by_freq=BOTH, batched=BOTH)
def _embedding(row: Row) -> CallSpec:
    tokens, rows, width = _table(row)
    indices = row.indices([2, -(-tokens // 2)] if row["batched"] else [tokens], 0, rows - 1)
    return row.call(f"{F}embedding", indices, row.first([rows, width]), **row.pick("padding_idx", "scale_grad_by_freq"))


@family("embedding_bag", **_LOOKUP, mode=("sum", "mean", "max", "weighted"), bags=("rows", "offsets", "with the end"))
def _embedding_bag(row: Row) -> CallSpec:
    tokens, rows, width = _table(row)
    indices = row.indices([-(-tokens // 4), 4] if row["bags"] == "rows" else [tokens], 0, rows - 1)
    options = row.pick("padding_idx") | {"mode": row["mode"].replace("weighted", "sum")}
    if row["mode"] == "weighted":
        options["per_sample_weights"] = row.other(indices.shape)
    if row["bags"] != "rows":
        has_end = options["include_last_offset"] = row["bags"] == "with the end"
        options["offsets"] = TensorSpec(indices.dtype, (tokens // 3 + 1,), ("even_steps", 0, tokens - (not has_end)))
    return row.call(f"{F}embedding_bag", indices, row.first([rows, width]), **options)


def _overflows(row: Row) -> bool:
    """A sum of many losses does in float16, and some kernels add them up in that dtype even for a mean."""
    return row.dtype.itemsize < 4 and row["reduction"] != "none"


_CLASSES: dict[str, Any] = {
    "where": PLACES,
    "rank": (2, 3, 4),
    "reduction": REDUCTIONS,
    "weighted": BOTH,
    "ignored": (None, -100, 255, 0),
}


@family("nll_loss", **_CLASSES)
@family("cross_entropy", **_CLASSES, label_smoothing=(0.0, 0.1), soft=(False, False, True))
def _classification_loss(row: Row) -> CallSpec:
    is_capped = _overflows(row) and row["where"] != 1
    shape = row.sizes(row["rank"], most=1024 if is_capped else 2**17, budget=2**12 if is_capped else 2**15)
    shape[0], shape[1] = max(shape[0], 2), max(shape[1], 2)
    target, options = row.indices([shape[0], *shape[2:]], 0, shape[1] - 1), row.pick("reduction")
    if row["name"] == "cross_entropy":
        options |= row.pick("label_smoothing")
    if row["name"] == "cross_entropy" and row["soft"]:
        target = row.other(shape, ("uniform_values", 0.0, 2 / shape[1]), gradient=False)
    elif row["ignored"] is not None:
        options["ignore_index"] = row["ignored"]
        target = replace(target, values=("integers", 0, shape[1] - 1, row["ignored"])) if row["ignored"] else target
    if row["weighted"]:
        options["weight"] = row.other([shape[1]], POSITIVE, gradient=False)
    return row.call(f"{F}{row['name']}", row.first(shape), target, **options)


@family(
    *("mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "kl_div"),
    *("binary_cross_entropy", "binary_cross_entropy_with_logits"),
    where=PLACES,
    dtype=FLOATS,
    rank=(1, 2, 4),
    reduction=REDUCTIONS,
    tuned=BOTH,
)
def _elementwise_loss(row: Row) -> CallSpec:
    name, shape = (
        row["name"],
        row.sizes(row["rank"], most=2053 if _overflows(row) else 2**17, budget=2**12 if _overflows(row) else 2**15),
    )
    is_probability = name.startswith(("binary", "kl"))
    tuning: dict[str, dict[str, object]] = {
        "smooth_l1_loss": {"beta": 0.4},
        "huber_loss": {"delta": 0.4},
        "kl_div": {"log_target": True},
        "binary_cross_entropy": {"weight": row.other(shape[-1:], POSITIVE, gradient=False)},
        "binary_cross_entropy_with_logits": {"pos_weight": row.other(shape[-1:], POSITIVE, gradient=False)},
    }
    inputs = row.first(shape, PROBABILITIES if name == "binary_cross_entropy" else None)
    target = row.other(shape, PROBABILITIES if is_probability else None, gradient=not is_probability)
    options = row.pick("reduction") | (tuning.get(name, {}) if row["tuned"] else {})
    return row.call(f"{F}{name}", inputs, target, **options)
