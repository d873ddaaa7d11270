"""What torch leaves open about particular operators. Nothing here depends on a backend."""

from __future__ import annotations

import re
from contextlib import suppress

import torch

from torchvet.calls.call import Call, is_inexact, recipe_of

# Only the dtype and shape are defined.
UNINITIALISED = frozenset({"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"})
# The other outputs are a note to the backend's own backward pass, or depend on the solver.
_FIRST_OUTPUT_ONLY = frozenset(
    {
        *("native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update"),
        *("native_layer_norm", "native_group_norm", "linalg.lstsq", "linalg.lstsq.grad_oriented"),
    }
)
_FIRST_OUTPUT_OF_OVERLOADS = re.compile(
    r"^aten\..*((batch|layer|group|rms)_norm(?!_backward)|(_forward(_only)?|embedding_bag|ctc_loss|rnn_layer)\b)"
)
# For operators that a model calls: OpInfo's entry that has the same freedom in its answer.
_ENTRIES = {
    **{name: name for name in ("sort", "topk", "kthvalue", "median", "nanmedian", "mode", "cummax", "cummin")},
    **{name: name for name in ("scatter", "index_copy", "index_put", "put")},
    "index_put_impl": "index_put",
    **{f"max_pool{dims}d_with_indices": f"nn.functional.max_pool{dims}d" for dims in (2, 3)},
    **{f"adaptive_max_pool{dims}d": f"nn.functional.adaptive_max_pool{dims}d" for dims in (2, 3)},
    **{f"linalg_{name}": f"linalg.{name}" for name in ("svd", "eigh", "eig", "qr", "lu", "lu_factor_ex")},
}
# Their results are a step away from their inputs, or from each other.
EXACT = frozenset({"nextafter"})
# The gradient goes to whichever of several equal elements was chosen.
_CHOOSERS = re.compile(r"sort|topk|kthvalue|median|\bmode\b|cummax|cummin|quantile|max_pool|embedding_bag")
# These kernels compute nothing, so an infinity must stay that very infinity.
_MOVES_DATA = re.compile(
    r"aten\._?(clone|copy|to_copy|cat|stack|repeat|flip|roll|tri[lu]|\w*pad(_nd|\dd)|index|index_select|gather|embedding"
    r"|masked_(fill|select)|fill|(new_)?full(_like)?|unsafe_view)_?\."
)
# Their inputs must meet conditions that torch does not verify, so changing them could crash the CPU or mean nothing.
_DELICATE = re.compile(
    r"^(linalg\.|lu|_[^_]|torch\.|sparse\.|native_|as_strided|hist|qr|ormqr|geqrf)|cholesky|svd|pca|_solve|inverse|logdet"
    r"|matrix_exp|norm\.nuc|ctc_loss|embedding_bag|unpool|grid_sample|searchsorted|bucketize|binary_cross_entropy"
)
# Elementwise, although OpInfo does not list them as such.
UNARY = frozenset({"nn.functional.gelu", "nn.functional.hardswish", "nn.functional.leaky_relu"})
# Random, and the same for every element: a long input sharpens the test of their distribution.
ELEMENTWISE_RANDOM = frozenset(
    {
        *("bernoulli", "cauchy", "exponential", "geometric", "log_normal", "normal.in_place", "uniform"),
        *("rand_like", "randn_like", "randint_like", "nn.functional.dropout", "nn.functional.alpha_dropout"),
    }
)
# These must pass NaN and infinities on. Which of the two comes out depends on the algorithm.
_SUMS = re.compile(
    r"(nn\.functional\.|masked\.)?(b?mm|mv|v?dot|matmul|add(b?mm|mv|r|cmul|cdiv)|baddbmm|outer|inner|kron|tensordot|linear"
    r"|cum(sum|prod)|trace|diff|norm|dist|logsumexp|(log_)?softm(ax|in)|(var|std)(_mean)?|sum_to_size|(index|scatter)_add"
    r"|(layer|rms|group)_norm|normalize|(mse|l1|huber|smooth_l1)_loss)(\.\w+)?"
)
# Each element of the result is a sum of products of the inputs' elements.
_PRODUCTS = re.compile(
    r"(aten\.|nn\.functional\.)?((add|b|badd)?b?mm|(add)?mv|dot|matmul|linear|einsum|conv(_transpose)?\dd"
    r"|_?convolution(_backward)?)(\.|$)"
)
_CHAINS_OF_PRODUCTS = re.compile(r"(nn\.functional\.)?(scaled_dot_product_attention|lstm|gru)$")
_STEPS = frozenset(
    {
        *("round", "round.decimals_0", "floor", "ceil", "trunc", "frac", "sign", "sgn", "heaviside", "bool", "long"),
        *("eq", "ne", "lt", "le", "gt", "ge", "fmod", "remainder", "floor_divide", "div.floor_rounding"),
        *("div.trunc_rounding", "nn.functional.hardshrink", "nn.functional.threshold"),
    }
)
_TO_INTEGERS = frozenset({"byte", "char", "short", "int", "long"})
_BY_FORMULA = (
    *("nn.functional.", "special.", "polygamma", "mvlgamma", "digamma", "lgamma", "igamma", "i0", "sinc", "frac"),
    *("xlogy", "floor_divide", "div.floor", "ldexp"),
)


def entry_of(call: Call) -> str:
    namespace, _, overload = call.operator.partition(".")
    return _ENTRIES.get(overload.partition(".")[0].strip("_"), call.operator) if namespace == "aten" else call.operator


def is_delicate(operator: str) -> bool:
    return bool(_DELICATE.search(operator))


def trusts_its_shapes(operator: str) -> bool:
    """The CPU's kernel does not verify that the shapes agree, and would read past a tensor."""
    return operator in ("lstm", "gru", "rnn_tanh", "rnn_relu", "batch_norm")


def has_steps(operator: str) -> bool:
    return operator in _STEPS


def is_sum(operator: str) -> bool:
    return bool(_SUMS.fullmatch(operator))


def may_sum(call: Call) -> bool:
    """Whether it is a kernel in which infinities may meet, as when a scaled step overflows."""
    moves_data = getattr(call.function, "is_view", False) or _MOVES_DATA.match(call.operator)
    return call.operator.startswith("aten.") and not (call.elementwise or moves_data)


def sums_products(operator: str) -> bool:
    return bool(_PRODUCTS.match(operator))


def is_product(operator: str) -> bool:
    """Whether products are most of its work."""
    return sums_products(operator) or bool(_CHAINS_OF_PRODUCTS.match(operator))


def defines_only_its_first_output(call: Call) -> bool:
    if _FIRST_OUTPUT_OF_OVERLOADS.search(call.operator):
        return True
    # C leaves the exponent of NaN and of infinities open.
    return call.operator in _FIRST_OUTPUT_ONLY or (call.non_finite and call.operator == "frexp")


def follows_a_choice(call: Call) -> bool:
    is_gradient = call.mode == "backward" or call.operator.endswith("_backward")
    if not (is_gradient and _CHOOSERS.search(call.operator)):
        return False
    recipe = recipe_of(call.tensors[0])
    return not (recipe and recipe.function == "untied_values")


def open_kink(call: Call) -> float | None:
    """The size of input at which the gradient may be that of either side. torch's own choice has changed there."""
    return 3.0 if "hardswish" in call.operator and call.mode == "backward" else None


def reads_storage(operator: str) -> bool:
    """Its answer is defined by the bytes around the input, and not by the input's values."""
    return operator.startswith(("as_strided", "resize_"))


def nan_is_an_accident(operator: str) -> bool:
    """At an infinity the CPU's formula may give NaN where the function has a limit, as in gelu(-inf)."""
    return operator.startswith(_BY_FORMULA)


def may_keep_nan(operator: str) -> bool:
    """The CPU's comparisons happen to turn NaN into a number here. NumPy's keep it, and torch promises neither."""
    return operator in ("sign", "sgn", "heaviside") or operator.endswith(("shrink", "threshold"))


def floors_a_quotient(operator: str) -> bool:
    """For an infinite divisor torch's documented formula and its CPU kernel disagree."""
    return operator in ("remainder", "__rmod__", "floor_divide", "div.floor_rounding")


def why_not_non_finite(operator: str) -> str:
    if operator in _TO_INTEGERS or "polynomial" in operator:
        return "turning NaN or an infinity into an integer is undefined"
    if operator.startswith(("unique", "mode", "hash_tensor")):
        return "torch does not say whether one NaN equals another here"
    return "torch does not define this operator's answer to NaN and infinities" if is_delicate(operator) else ""


def why_undefined(call: Call) -> str:
    """The reason, if sound backends may give different answers to this call."""
    if call.mode == "error":
        return ""
    target = torch.uint8 if call.operator == "byte" else call.kwargs.get("dtype")
    floats = [tensor for tensor in call.tensors[:1] if tensor.is_floating_point()]
    if target == torch.uint8 and "_like" not in call.operator and any(bool((one < 0).any()) for one in floats):
        return "turning a negative float into an unsigned integer is undefined"
    if call.operator.startswith(("linspace", "logspace")) and target and not is_inexact(target):
        return "torch does not define how the steps are rounded to integers"
    if call.kwargs.get("include_last_offset") and call.kwargs.get("offsets") is not None:
        indices = next(one for one in call.args if not one.is_floating_point())
        if int(call.kwargs["offsets"][-1]) != len(indices):
            return "the last offset must be the number of indices"
    with suppress(RuntimeError, IndexError, TypeError, ValueError):  # the CPU will refuse it too
        if _writes_twice(call):
            return "which of two writes to one element wins is undefined"
    return ""


def why_optional(call: Call) -> str:
    """The reason, if a backend may refuse this call and still have the operator."""
    if call.operator.startswith("linalg.lstsq") and call.kwargs.get("driver") not in (None, "gels"):
        return "torch promises the drivers other than gels only on the CPU"
    return ""


def _writes_twice(call: Call) -> bool:
    entry = entry_of(call)
    if entry == "__setitem__":
        base, key, value = call.args
        places = torch.arange(base.numel()).view(base.shape)[key]
        return isinstance(value, torch.Tensor) and value.numel() > 1 and places.unique().numel() < places.numel()
    if entry not in ("scatter", "index_copy", "index_put", "put") or "reduce" in call.kwargs:
        return False
    base, *rest = call.args
    counts = torch.zeros(base.shape)
    if entry == "scatter":
        counts.scatter_add_(rest[0], rest[1], torch.ones(rest[1].shape))
    elif entry == "index_copy":
        counts.index_add_(rest[0], rest[1], torch.ones(rest[2].shape))
    elif any(rest[2:]) or call.kwargs.get("accumulate"):
        return False
    elif entry == "put":
        counts.put_(rest[0], torch.ones(rest[0].shape), accumulate=True)
    else:
        counts.index_put_(rest[0], torch.ones(()), accumulate=True)
    return bool((counts > 1).any())
