"""Is one call of an operator right, on the inputs that a real model gave it?

OpInfo's samples are of the order of 1, and a model's gradients may be of any. So all bounds here follow the data.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy
import torch
from torch import Tensor

from torchvet.contract.parts import Float32Precision
from torchvet.operators import invariants
from torchvet.operators.allowance import identical
from torchvet.operators.judging import Wrong, wrong_value_message
from torchvet.operators.observing import CPU, Observation, observe, observe_precisely, widened, widest
from torchvet.operators.trials import Trial, is_inexact
from torchvet.probes import fused_encoder
from torchvet.probes.oracle import dtype_name
from torchvet.probes.precision import Arithmetic, tolerance

# Their other outputs are notes to the backend's own backward pass.
WITH_NOTES = re.compile(r"(batch|layer|group|rms)_norm(?!_backward)|_forward\b|embedding_bag\b|ctc_loss\b|rnn_layer\b")
_PRODUCTS = re.compile(r"mm\b|mm_|mv\b|matmul|dot\b|linear(_backward)?\b|attention|encoder_layer|cdist|lstm|gru|rnn")
_SUMS_OF_PRODUCTS = re.compile(r"\.((add|b|badd)?b?mm|(add)?mv|dot|_?convolution(_backward)?)\.")
# The second output is the place of an element, and of equal elements any will do.
_CHOOSERS = re.compile(r"\.(max|min|topk|sort|(nan)?median|kthvalue|cummax|cummin)\.|max_pool(\d)d")
_ERROR_FACTOR = 8
_DEPTH = 4
_NUDGES = 2
# Attention masks are -1e4, -1e9, or the dtype's least number.
_LEAST_MASK = 9e3


def disagreement(
    trial: Trial, seen: Mapping[str, Tensor], native: Observation, precision: Callable[[], Float32Precision]
) -> Wrong | None:
    """`seen` has the device's outputs, and some of its inputs afterwards."""
    wrong = _disagreement(trial, seen, native, precision)
    if wrong and trial.function is fused_encoder.OPERATOR:
        other = replace(trial, function=fused_encoder.with_tanh_gelu)
        return _disagreement(other, seen, observe(other, CPU), precision) and wrong
    return wrong


def _disagreement(
    trial: Trial, seen: Mapping[str, Tensor], native: Observation, precision: Callable[[], Float32Precision]
) -> Wrong | None:
    expected = answers(native)
    for name, got in seen.items():
        if name not in expected:
            return Wrong("count", f"it has {name}, unlike on the CPU")
        cpu = expected[name]
        if is_note(trial, name) or identical(got, cpu):
            continue
        if (got.shape, got.dtype) != (cpu.shape, cpu.dtype):
            forms = (f"{dtype_name(one.dtype)}{list(one.shape)}" for one in (got, cpu))
            return Wrong("form", f"{name} is {next(forms)}, not {next(forms)}", name)
        if is_inexact(got.dtype):
            excess, allowed = _excess(trial, name, got, cpu, precision)
        else:
            excess, allowed = (_chosen(trial, name, got) != _chosen(trial, name, cpu)).float(), torch.zeros(())
        if count := int((excess > 0).sum()):
            index = tuple(map(int, numpy.unravel_index(int(excess.argmax()), excess.shape)))
            bound = float(allowed.expand(excess.shape)[index])
            index = tuple(map(int, numpy.unravel_index(int(excess.argmax()), got.shape)))
            return Wrong("values", wrong_value_message(name, count, index, got, cpu), name, index, bound, True)
    return None


def answers(seen: Observation) -> dict[str, Tensor]:
    return seen.fetched | {f"{name} afterwards": values for name, values in seen.afterwards.items()}


def is_note(trial: Trial, name: str) -> bool:
    return name.startswith("output ") and name != "output 0" and bool(WITH_NOTES.search(trial.operator))


def _chosen(trial: Trial, name: str, indices: Tensor) -> Tensor:
    chooser = _CHOOSERS.search(trial.operator)
    if name != "output 1" or not chooser:
        return indices
    values = trial.args[0]
    if chooser[3]:
        values, indices, dim = values.flatten(-int(chooser[3])), indices.flatten(-int(chooser[3])), -1
    else:
        function: Any = trial.function
        given = dict(zip((one.name for one in function._schema.arguments), trial.args, strict=False)) | trial.kwargs
        dim = given.get("dim", -1)
    size = values.shape[dim] if values.dim() else 1
    is_inside = (indices >= 0) & (indices < size)
    picked = invariants.picked(values, indices.clamp(0, size - 1), dim).reshape(indices.shape)
    return torch.where(is_inside, picked.double().nan_to_num(), torch.nan)


def _excess(
    trial: Trial, name: str, got: Tensor, cpu: Tensor, precision: Callable[[], Float32Precision]
) -> tuple[Tensor, Tensor]:
    """By how much each element is out of bounds, and the bounds. The dearer excuses are tried only if needed."""
    uses: Arithmetic | None = "matmul" if _PRODUCTS.search(trial.operator) else None
    uses = "convolution" if "convolution" in trial.operator else uses
    dtypes = [one.dtype for one in (got, *trial.tensors) if is_inexact(one.dtype) and one.dtype.itemsize > 1]
    rounding = precision() if uses else Float32Precision()
    relative = max((tolerance(dtype, rounding, uses, _DEPTH) for dtype in dtypes), default=0.0)
    smallest = torch.finfo(got.dtype).tiny  # some devices flush denormals
    if got.dtype.itemsize < 4:
        got, cpu = got.float(), cpu.float()
    sizes = cpu.abs().nan_to_num(0, 0, 0)
    unmasked = _unmasked(sizes)
    allowed = relative * (sizes + _typical(sizes * unmasked)) + smallest
    distance = torch.where((got == cpu) | (got.isnan() & cpu.isnan()), 0, (got - cpu).abs().nan_to_num(torch.inf))
    if (distance > allowed).any() and _SUMS_OF_PRODUCTS.search(trial.operator):
        allowed = allowed + relative / 2 * _size_of_terms(trial, name)
    if (distance > allowed).any():
        noise = _rounding_noise(trial, name, cpu, relative / _ERROR_FACTOR**2)
        allowed = allowed + _ERROR_FACTOR * (noise + _typical(noise * unmasked))
    return distance - allowed, allowed


def _unmasked(sizes: Tensor) -> Tensor:
    """Where no mask of huge numbers lies. One may cover most of a tensor, and must not excuse the rest."""
    rest = sizes < max(_LEAST_MASK, 0.99 * float(sizes.max()))
    return rest if rest.any() else ~rest


def _typical(sizes: Tensor) -> float:
    """The median of those that are not 0."""
    some = sizes.flatten()[:: sizes.numel() // 100_003 + 1]
    some = some[some > 0] if some.any() else sizes[sizes > 0]
    return float(some.median()) if some.numel() else 0.0


def _size_of_terms(trial: Trial, name: str) -> Tensor:
    """The root of their squares. A few nudges would by chance miss it somewhere among millions of elements."""
    squares = observe_precisely(widened(trial).with_tensors(torch.square))
    return answers(squares)[name].abs().sqrt().nan_to_num(0, 0, 0) if squares else torch.zeros(())


def _rounding_noise(trial: Trial, name: str, cpu: Tensor, nudge: float) -> Tensor:
    """The CPU's own error, and what rounded inputs change. Where terms cancel, that is all there is to a result."""
    generator = torch.Generator().manual_seed(0)

    def nudged(tensor: Tensor) -> Tensor:
        if not is_inexact(tensor.dtype) or tensor.layout != torch.strided:
            return tensor
        return tensor * (1 + nudge * torch.randn(tensor.shape, generator=generator).double())

    wide = widened(trial)
    if not (precise := observe_precisely(wide)):
        return torch.zeros(())
    truth = answers(precise)[name]
    others = [cpu.to(widest(cpu.dtype))]
    others += [answers(one)[name] for _ in range(_NUDGES) if (one := observe_precisely(wide.with_tensors(nudged)))]
    noise = sum((one - truth).abs().nan_to_num(0, 0, 0) for one in others)
    assert isinstance(noise, Tensor)
    return noise
