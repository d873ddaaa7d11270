"""The one judge of a device's answers: the CPU, in float64."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from typing import Any

import numpy
import torch
from torch.utils._pytree import tree_leaves

from torchvet.contract.backend import Backend
from torchvet.contract.parts import Float32Precision
from torchvet.errors import one_line
from torchvet.probes.cpu_reference import on_cpu
from torchvet.probes.fused_encoder import TanhGelu
from torchvet.probes.precision import Arithmetic, measure_precision, spread, tolerance
from torchvet.supervisor.link import tick

CPU = torch.device("cpu")
# The device may err this many times as much as the CPU does on the same inputs.
_CPU_ERROR_FACTOR = 8


class OwnFault(Exception):
    """torchvet's fault, not the backend's: the check's outcome is `error`."""


class Mismatch(AssertionError):
    """The device's answer is wrong."""


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class Oracle:
    """Results may be tensors, or lists, tuples and dicts of them. Shape and dtype are judged before values."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._device = backend.device(backend.index)

    @cached_property
    def precision(self) -> Float32Precision:
        return self._backend.float32_precision() or measure_precision(self._device)

    def compare(
        self,
        compute: Callable[..., Any],
        *inputs: Any,
        uses: Arithmetic | None = None,
        depth: int = 1,
        exact: bool = False,
        autocast: torch.dtype | None = None,
        rounded_to: torch.dtype | None = None,
        reference: Callable[..., Any] | None = None,
        synchronize: bool = False,
    ) -> Any:
        """Call `compute` on the device and on the CPU, and return the device's result if it is right.

        Tensors and modules among `inputs` are on the CPU, and each side gets copies of its own. With `autocast`
        the device computes under it, is allowed that dtype's error, and the result's dtypes are the caller's to judge.
        `rounded_to` only allows a dtype's error. The CPU calls `reference` instead, if there is one. `synchronize`
        waits before reading, so that a device that builds graphs compiles just one; it would hide a race.
        """
        reference = reference or compute
        placed = _copies(inputs, self._device)
        with torch.autocast(self._device.type, autocast) if autocast else nullcontext():
            actual = compute(*placed)
        for name, tensor in _leaves(actual):
            if tensor is not None and not self._is_on_device(tensor):
                raise Mismatch(f"{name} is on {tensor.device}, not on {self._device}")
        if synchronize:
            self._backend.synchronize()
        seen = _fetch(actual)

        def judge(tanh_gelu: bool) -> None:
            try:
                native = on_cpu(_reference_results, reference, inputs, False, tanh_gelu)
                wide = native if exact else on_cpu(_reference_results, reference, inputs, True, tanh_gelu)
            except Exception as error:
                raise OwnFault(f"the CPU reference failed: {one_line(error)}") from error
            with _same_form(seen, native, dtypes=autocast is None):
                for name, values in seen.items():
                    if exact or not _is_inexact(values):
                        _require_equal(name, values, native[name])
                    else:
                        allowed = self._tolerance(rounded_to or autocast or values.dtype, uses, depth)
                        cpu_error = _largest(_widen(native[name]) - _widen(wide[name]))
                        scale = _scale(name, wide, cpu_error) * spread(uses, depth)
                        _require_close(name, values, wide[name], allowed, scale, _CPU_ERROR_FACTOR * cpu_error)

        try:
            judge(tanh_gelu=False)
        except Mismatch:
            if not _may_fuse_an_encoder(inputs):
                raise
            with suppress(Mismatch):
                judge(tanh_gelu=True)
                return actual
            raise
        return actual

    def assert_equal(self, actual: Any, expected: Any, what: str = "the result") -> None:
        """Same shape, dtype and values, on whichever devices. NaN equals NaN."""
        seen, wanted = _fetch(actual, what), _fetch(expected, what)
        with _same_form(seen, wanted, dtypes=True):
            for name, values in seen.items():
                _require_equal(name, values, wanted[name])

    def assert_close(
        self,
        actual: Any,
        expected: Any,
        what: str = "the result",
        *,
        uses: Arithmetic | None = None,
        depth: int = 1,
        rounded_to: torch.dtype | None = None,
    ) -> None:
        """Same shape, and values within the error of `rounded_to`: by default, of the actual dtype."""
        seen, wanted = _fetch(actual, what), _fetch(expected, what)
        with _same_form(seen, wanted, dtypes=False):
            for name, values in seen.items():
                allowed = self._tolerance(rounded_to or values.dtype, uses, depth) if _is_inexact(values) else 0.0
                _require_close(name, values, wanted[name], allowed, _typical(wanted[name]) * spread(uses, depth), 0.0)

    def _tolerance(self, dtype: torch.dtype, uses: Arithmetic | None, depth: int) -> float:
        return tolerance(dtype, self.precision if uses else Float32Precision(), uses, depth)

    def _is_on_device(self, tensor: torch.Tensor) -> bool:
        return tensor.device.type == self._device.type and (tensor.device.index or 0) == (self._device.index or 0)


def _reference_results(
    reference: Callable[..., Any], inputs: Any, widen: bool, tanh_gelu: bool
) -> dict[str, torch.Tensor]:
    copies = _copies(inputs, CPU, widen=widen)
    with TanhGelu() if tanh_gelu else nullcontext():  # type: ignore[no-untyped-call]
        return _fetch(reference(*copies))


def _may_fuse_an_encoder(inputs: Any) -> bool:
    layers = (layer for one in tree_leaves(inputs) if isinstance(one, torch.nn.Module) for layer in one.modules())
    return any(isinstance(layer, torch.nn.TransformerEncoderLayer) and not layer.training for layer in layers)


def _copies(value: Any, device: torch.device, *, widen: bool = False) -> Any:
    if isinstance(value, torch.nn.Module):
        module = copy.deepcopy(value).to(device)
        return module.double() if widen else module
    if isinstance(value, torch.Tensor):
        tensor = value.detach().clone()
        tensor = _widen(tensor) if widen and _is_inexact(tensor) else tensor
        return tensor.to(device).requires_grad_(value.requires_grad)
    if type(value) in (list, tuple):
        return type(value)(_copies(item, device, widen=widen) for item in value)
    if type(value) is dict:
        return {key: _copies(item, device, widen=widen) for key, item in value.items()}
    return value


def _leaves(value: Any, name: str = "the result") -> Iterator[tuple[str, torch.Tensor | None]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{name}[{key!r}]")
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{name}[{index}]")
    elif value is None or isinstance(value, torch.Tensor):
        yield name, value
    else:
        raise OwnFault(f"{name} is a {type(value).__name__}; the oracle compares tensors")


def _fetch(value: Any, name: str = "the result") -> dict[str, torch.Tensor]:
    """CPU copies by name. A None, such as a gradient that was never computed, shows as a missing name."""
    fetched = {path: tensor.detach().cpu() for path, tensor in _leaves(value, name) if tensor is not None}
    tick()
    return fetched


@contextmanager
def _same_form(seen: Mapping[str, torch.Tensor], wanted: Mapping[str, torch.Tensor], *, dtypes: bool) -> Iterator[None]:
    """Judge the values inside. A narrowed int64 is raised last: it may only block a check, and must hide nothing."""
    narrowed = None
    if odd := sorted(seen.keys() ^ wanted.keys()):
        raise Mismatch(f"{odd[0]} is {'unexpected' if odd[0] in seen else 'missing'}")
    if not wanted:
        raise OwnFault("there is nothing to compare")
    for name, values in seen.items():
        if dtypes and values.dtype != wanted[name].dtype:
            wrong = Mismatch(f"{name} has dtype {dtype_name(values.dtype)}, not {dtype_name(wanted[name].dtype)}")
            if (values.dtype, wanted[name].dtype) != (torch.int32, torch.int64):
                raise wrong
            narrowed = narrowed or wrong
        if values.shape != wanted[name].shape:
            raise Mismatch(f"{name} has shape {tuple(values.shape)}, not {tuple(wanted[name].shape)}")
    yield
    if narrowed:
        raise narrowed


def _require_equal(name: str, values: torch.Tensor, wanted: torch.Tensor) -> None:
    if values.dtype != wanted.dtype or not torch.equal(values, wanted):
        _report(name, values, wanted, ~_same(values, wanted), "")


def _require_close(
    name: str, values: torch.Tensor, wanted: torch.Tensor, relative: float, scale: float, absolute: float
) -> None:
    got, truth = _widen(values), _widen(wanted)
    allowed = relative * (truth.abs() + scale) + absolute
    # An infinity is right only where the truth is one too, or is too large for the dtype.
    right = ((got - truth).abs() <= allowed) & truth.isfinite()
    if _is_inexact(values):
        right |= _same(values, truth.to(values.dtype))
    _report(name, values, wanted, ~right, f", allowing a relative error of {relative:.2g}")


def _report(name: str, values: torch.Tensor, wanted: torch.Tensor, wrong: torch.Tensor, allowance: str) -> None:
    if count := int(wrong.sum()):
        first = int(wrong.reshape(-1).to(torch.uint8).argmax())
        index = [int(position) for position in numpy.unravel_index(first, wrong.shape)]
        raise Mismatch(
            f"{name} is wrong in {count} of {wrong.numel()} elements{allowance}: "
            f"at {index} it is {values[tuple(index)].item()}, not {wanted[tuple(index)].item()}"
        )


def _scale(name: str, results: Mapping[str, torch.Tensor], noise: float) -> float:
    """The size of a typical element: sums err in proportion to their terms, not to what is left of them."""
    own = _typical(results[name])
    # Where terms cancel, as in the gradient of a bias before a normalisation, even the CPU has only noise.
    return max(map(_typical, results.values())) if own < noise / 1000 else own


def _typical(values: torch.Tensor) -> float:
    sizes = _widen(values).abs()
    # Zeros say nothing of the terms: most rows of an embedding's gradient have had none.
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return float(sizes.mean()) if sizes.numel() else 0.0


def _largest(errors: torch.Tensor) -> float:
    sizes = errors.abs()
    sizes = sizes[sizes.isfinite()]
    return float(sizes.max()) if sizes.numel() else 0.0


def _same(values: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    return (values == wanted) | (values.isnan() & wanted.isnan())


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _widen(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)
