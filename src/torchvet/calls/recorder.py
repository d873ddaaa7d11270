"""Recording the calls that a model makes, above the point where devices part ways.

So attention, convolutions and recurrent layers stay whole. A call whose result requires a gradient stands for its
backward pass too.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils._pytree import tree_leaves, tree_map

from torchvet.calls.call import CPU
from torchvet.calls.copies import names_device
from torchvet.calls.description import INDEX_DTYPES, NORMAL, CallSpec, TensorSpec, Values, view_from_strides

# They compute nothing, or are about autograd's own state.
_UNRECORDED = ("__get__", "__set__", "backward", "requires_grad_", "detach", "detach_", "_make_subclass", "__iter__")
# torch wants the lengths of packed sequences on the CPU.
_WITH_LENGTHS = ("_pack_padded_sequence", "_pad_packed_sequence", "lstm", "gru", "rnn_tanh", "rnn_relu")
_MOST_LISTED = 16
_MOST_READ = 2**16
# Attention masks are -1e4, -1e9, or the dtype's least number.
_MASKED = -9e3


class Recorder(TorchFunctionMode):
    """Collects the distinct calls whose result is on the device, and those that raise."""

    def __init__(self, device: torch.device, where: Callable[[], str] = str, *, reads_values: bool = True) -> None:
        super().__init__()
        self._device, self._where, self._reads_values = device, where, reads_values
        self._has_autocast = torch.amp.is_autocast_available(device.type)
        # Whether a function that can be recorded is running.
        self.is_inside = False
        # What indices on the meta device are taken to hold.
        self.unread_indices: Values = ("integers", 0, 1)
        # For each place that `where` has named, such as a layer.
        self._calls: dict[str, dict[str, CallSpec]] = {}

    @property
    def calls(self) -> list[CallSpec]:
        return list({key: spec for calls in self._calls.values() for key, spec in calls.items()}.values())

    @property
    def by_place(self) -> dict[str, list[CallSpec]]:
        return {place: list(calls.values()) for place, calls in self._calls.items()}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        path, kwargs = path_of(function), kwargs or {}
        if not path:
            return function(*args, **kwargs)
        self.is_inside = True
        try:
            return self._record(path, function, args, kwargs)
        finally:
            self.is_inside = False

    def describe(self, path: str, args: Any, kwargs: Any) -> CallSpec:
        """Call it before the call is made, since that may write its inputs."""
        spec = CallSpec(path, *self._describe(path, args, kwargs))
        if self._has_autocast and torch.is_autocast_enabled(self._device.type):
            return replace(spec, autocast=torch.get_autocast_dtype(self._device.type))
        return spec

    def _record(self, path: str, function: Any, args: Any, kwargs: Any) -> Any:
        spec = self.describe(path, args, kwargs)
        writes = _writes(spec)
        try:
            result = function(*args, **kwargs)
        except Exception:
            self._add(spec, is_differentiated=False)
            raise
        outputs = [one for one in tree_leaves(args[:1] if writes else result) if isinstance(one, Tensor)]
        does_nothing = not writes and bool(args) and result is args[0]
        # On the CPU, a new tensor that names no device would stay on the host.
        is_of_the_host = self._device == CPU and not (spec.tensors or spec.kwargs.get("device"))
        if (
            outputs
            and not (does_nothing or is_of_the_host)
            and all(one.device.type == self._device.type for one in outputs)
        ):
            self._add(spec, torch.is_grad_enabled() and any(one.requires_grad for one in outputs))
        return result

    def _add(self, spec: CallSpec, is_differentiated: bool) -> None:
        for form in forms_of(spec, is_differentiated):
            self._calls.setdefault(self._where(), {}).setdefault(key_of(form), form)

    def _values_of(self, tensor: Tensor) -> Values:
        if tensor.dtype in INDEX_DTYPES:
            return self.unread_indices if tensor.is_meta else values_of(tensor)
        return values_of(tensor) if self._reads_values else NORMAL

    def _describe(self, path: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
        is_pooling = "max_pool" in path and "adaptive" not in path
        uses = Counter(id(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
        shared = [identity for identity, count in uses.items() if count > 1]

        def described(leaf: Any) -> Any:
            if isinstance(leaf, Tensor):
                return TensorSpec(
                    leaf.dtype,
                    tuple(leaf.shape),
                    ("untied_values",) if is_pooling else self._values_of(leaf),
                    None if leaf.device.type != self._device.type else _view_of(leaf),
                    leaf.requires_grad,
                    leaf.device.type != self._device.type or (path in _WITH_LENGTHS and leaf.dtype == torch.int64),
                    shared.index(id(leaf)) + 1 if id(leaf) in shared else 0,
                )
            if isinstance(leaf, slice):  # its bounds may be tensors
                return slice(*(one if one is None else int(one) for one in (leaf.start, leaf.stop, leaf.step)))
            if isinstance(leaf, torch.Size):
                return tuple(leaf)
            return "cpu" if names_device(leaf, self._device) else leaf

        described_args, described_kwargs = tree_map(described, (args, kwargs))
        return described_args, described_kwargs


def forms_of(spec: CallSpec, is_differentiated: bool) -> list[CallSpec]:
    """A replay's inputs are leaves, which cannot be written. So the gradient is that of the functional form."""
    plain = spec.with_tensors(lambda one: replace(one, requires_grad=False))
    if not (is_differentiated and any(one.requires_grad for one in spec.tensors)):
        return [plain]
    if not _writes(spec):
        return [spec]
    if spec.kwargs.get("inplace"):
        return [plain, replace(spec, kwargs=spec.kwargs | {"inplace": False})]
    if hasattr(Tensor, spec.operator) and not spec.operator.startswith("_"):
        return [plain, replace(spec, path=spec.path.removesuffix("_"))]
    return [plain]


def _writes(spec: CallSpec) -> bool:
    return spec.is_in_place or (spec.path.endswith("_") and not spec.path.endswith("__"))


def key_of(spec: CallSpec) -> str:
    """Calls that differ only in the sizes of their floats are the same call."""
    return repr(
        spec.with_tensors(lambda one: replace(one, values=one.values[:1]) if one.dtype.is_floating_point else one)
    )


def _view_of(tensor: Tensor) -> Any:
    return view_from_strides(tensor.shape, tensor.stride(), int(tensor.storage_offset()))


def path_of(function: Callable[..., Any]) -> str:
    """Below `torch`. It is empty for a function that computes nothing, or is of another package."""
    own = getattr(function, "__name__", "")
    resolved = (resolve_name(function) or "").removeprefix("torch.")
    for path in (f"nn.functional.{own}", own, f"Tensor.{own}", resolved):
        try:
            if attrgetter(path)(torch) is function or path is resolved:
                return "" if path.endswith(_UNRECORDED) else path
        except AttributeError:
            continue
    return ""


def values_of(tensor: Tensor) -> Values:
    """Enough about the values to make valid ones: their domain, an index's range and order, a mask's share."""
    tensor = tensor.detach()
    if not tensor.numel():
        return ("listed_values",)
    if not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool):
        return _integers(tensor.cpu())
    while tensor.numel() > _MOST_READ and (dim := max(range(tensor.dim()), key=tensor.size)) is not None:
        tensor = tensor[(*[slice(None)] * dim, slice(None, None, 3))]
    flat = tensor.cpu().flatten()
    flat = flat.abs() if flat.is_complex() else flat.double().nan_to_num(0, math.inf, -math.inf)
    low, high, first = float(flat.min()), float(flat.max()), float(flat[0])
    if bool(((flat == low) | (flat == high)).all()) and (low == high or len(flat) > 2):
        # Whatever the first row is, the others must keep a position that is not masked.
        first, other = (high, low) if low < _MASKED or first == high else (low, high)
        return "two_values", first, other, _rounded(float((flat != first).double().mean()), 1)
    if low < _MASKED and (rest := flat[flat > _MASKED]).numel():
        return "masked_values", _size(rest), low, _rounded(1 - len(rest) / len(flat), 1)
    if low >= 0 or high <= 0:
        return "uniform_values", _rounded(low), _rounded(high)
    return "normal_values", _size(flat), 0.0


def _integers(tensor: Tensor) -> Values:
    if tensor.numel() <= _MOST_LISTED:
        return "listed_values", *tensor.flatten().tolist()
    low, high, rows = int(tensor.min()), int(tensor.max()), tensor.reshape(-1, tensor.shape[-1]).long()
    steps = rows[0].diff()
    if len(steps) and bool((rows == rows[0]).all()) and bool((steps >= 0).all() or (steps <= 0).all()):
        return "even_steps", int(rows[0, 0]), int(rows[0, -1])
    if low < -1 and high > 0 and bool(((rows >= 0) | (rows == low)).all()):
        return "integers", 0, high, low
    is_dense = len(steps) and high - low < 4 * rows.shape[1]
    return "distinct_integers" if is_dense and bool(rows.sort().values.diff().all()) else "integers", low, high


def _size(values: Tensor) -> float:
    return _rounded(float(values.nan_to_num(0, 0, 0).square().mean().sqrt()))


def _rounded(number: float, digits: int = 2) -> float:
    return float(f"{number:.{digits}g}")
