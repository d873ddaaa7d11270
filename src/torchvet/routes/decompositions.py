"""Operators written with simpler ones, so that they can stay on a device whose own kernel is wrong or missing.

Each takes the operator's arguments. One that raises `NotImplementedError` does not cover that form of the call.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# Below the length at which long loops were seen to stop, and long enough to keep a device busy.
_PART = 16384
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    x = input.clone() if inplace else input
    return _returned(torch.where(x > 0, x, alpha * torch.expm1(x.clamp(max=0))), input, inplace)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _returned(alpha * elu(input / alpha), input, inplace)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    # On a copy, since the backward pass needs the values that the form in place overwrites.
    return _returned(_SELU_SCALE * elu(input * 1, _SELU_ALPHA), input, inplace)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    x = input.clone() if inplace else input
    return _returned(x * x.sigmoid(), input, inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate == "tanh":
        return 0.5 * input * (1 + (math.sqrt(2 / math.pi) * (input + 0.044715 * input * input * input)).tanh())
    return 0.5 * input * (1 + (input * math.sqrt(0.5)).erf())


def _returned(result: Tensor, given: Tensor, inplace: bool) -> Tensor:
    return given.copy_(result) if inplace else result


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    dims = list(range(-len(normalized_shape), 0))
    x = input.to(torch.promote_types(input.dtype, torch.float32))  # squares overflow in float16
    centred = x - x.mean(dims, keepdim=True)
    result = centred * ((centred * centred).mean(dims, keepdim=True) + eps).rsqrt()
    result = result if weight is None else result * weight
    result = result if bias is None else result + bias
    return result if torch._C._is_any_autocast_enabled() else result.to(input.dtype)


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """In parts, along each dimension that either pass sums over."""
    rows = input.reshape(-1, input.shape[-1])
    if weight.dim() != 2 or max(*rows.shape, len(weight)) <= _PART:
        raise NotImplementedError
    if len(rows) > _PART:
        result = torch.cat([functional.linear(part, weight, bias) for part in rows.split(_PART)])
    elif len(weight) > _PART:
        weights = weight.split(_PART)
        biases = [None] * len(weights) if bias is None else bias.split(_PART)
        result = torch.cat([functional.linear(rows, *pair) for pair in zip(weights, biases, strict=True)], 1)
    else:
        first, *others = zip(rows.split(_PART, 1), weight.split(_PART, 1), strict=True)
        result = sum((functional.linear(*pair) for pair in others), functional.linear(*first, bias))
    return result.reshape(*input.shape[:-1], -1)


def lstm_cell(input: Tensor, hx: Sequence[Tensor], *weights: Tensor | None) -> tuple[Tensor, Tensor]:
    from_input, from_state = _projections(input, hx[0], *weights)
    entry, forget, candidate, exit_ = (from_input + from_state).chunk(4, -1)
    cell = forget.sigmoid() * hx[1] + entry.sigmoid() * candidate.tanh()
    return exit_.sigmoid() * cell.tanh(), cell


def gru_cell(input: Tensor, hx: Tensor, *weights: Tensor | None) -> Tensor:
    from_input, from_state = (one.chunk(3, -1) for one in _projections(input, hx, *weights))
    reset, update = ((from_input[gate] + from_state[gate]).sigmoid() for gate in (0, 1))
    candidate = (from_input[2] + reset * from_state[2]).tanh()
    return candidate + update * (hx - candidate)


def _projections(x: Tensor, state: Tensor, *weights: Any) -> tuple[Tensor, Tensor]:
    of_input, of_state, input_bias, state_bias, *_ = *weights, None, None
    return functional.linear(x, of_input, input_bias), functional.linear(state, of_state, state_bias)


def lstm(input: Tensor, hx: Any, *rest: Any) -> tuple[Tensor, ...]:
    return _layers(lstm_cell, input, hx, *rest)


def gru(input: Tensor, hx: Tensor, *rest: Any) -> tuple[Tensor, ...]:
    return _layers(lambda x, state, *weights: [gru_cell(x, *state, *weights)], input, [hx], *rest)


def _layers(cell: Callable[..., Any], x: Tensor, states: Any, weights: Any, *options: Any) -> tuple[Tensor, ...]:
    has_biases, layers, dropout, training, is_bidirectional, batch_first = options
    each, directions = 2 + 2 * bool(has_biases), 1 + bool(is_bidirectional)
    if x.dim() != 3 or len(weights) != each * directions * layers:  # packed sequences, or projections
        raise NotImplementedError
    time, ends = int(batch_first), []
    for layer in range(layers):
        steps, outputs = (functional.dropout(x, dropout, training) if layer and dropout else x).unbind(time), []
        for direction, order in enumerate((1, -1)[:directions]):
            place = layer * directions + direction
            state, seen = [one[place] for one in states], []
            for step in steps[::order]:
                state = cell(step, state, *weights[place * each : (place + 1) * each])
                seen.append(state[0])
            outputs.append(torch.stack(seen[::order], time))
            ends.append(state)
        x = torch.cat(outputs, -1)
    return x, *(torch.stack(parts) for parts in zip(*ends, strict=True))


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    one.__name__: one for one in (elu, celu, selu, silu, gelu, layer_norm, linear, lstm_cell, gru_cell, lstm, gru)
}
