"""The `oracle` fixture: a check's way to the judge."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import keystr, tree_flatten_with_path, tree_leaves, tree_map

from torchvet.backend.capabilities import Float32Precision
from torchvet.backend.contract import Backend
from torchvet.calls.call import CPU, Wrong
from torchvet.calls.observation import plain_attention
from torchvet.errors import OwnFault, one_line
from torchvet.oracle.fused_encoder import TanhGelu
from torchvet.oracle.judge import Mismatch, Policy, Tensors, judge, require, widen
from torchvet.oracle.step_policy import Rounding, StepPolicy
from torchvet.oracle.tolerance import Arithmetic, float32_precision
from torchvet.worker.cpu_reference import on_cpu
from torchvet.worker.link import tick


class Oracle:
    """Results may be tensors, or lists, tuples and dicts of them. Shape and dtype are judged before values."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._device = backend.device(backend.index)

    @cached_property
    def precision(self) -> Float32Precision:
        return float32_precision(self._backend)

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
        placed = _copies(inputs, self._device)
        with torch.autocast(self._device.type, autocast) if autocast else nullcontext():
            actual = compute(*placed)
        for name, tensor in _tensors(actual).items():
            if not is_on(tensor, self._device):
                raise Mismatch(f"{name} is on {tensor.device}, not on {self._device}")
        if synchronize:
            self._backend.synchronize()
        seen = _fetch(actual)

        def judged(tanh_gelu: bool) -> Wrong | None:
            run = partial(_reference_results, reference or compute, inputs, tanh_gelu)
            rounding = self._rounding(uses, depth, rounded_to or autocast)
            policy = Policy(run(False)) if exact else StepPolicy(run(False), rounding, partial(run, True))
            return _judge(seen, policy, dtypes=autocast is None)

        wrong = judged(tanh_gelu=False)
        require(judged(tanh_gelu=True) and wrong if wrong and _may_fuse_an_encoder(inputs) else wrong)
        return actual

    def assert_equal(self, actual: Any, expected: Any, what: str = "the result") -> None:
        """Same shape, dtype and values, on whichever devices. NaN equals NaN."""
        require(_judge(_fetch(actual, what), Policy(_fetch(expected, what)), dtypes=True))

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
        seen = _fetch(actual, what)
        require(_judge(seen, StepPolicy(_fetch(expected, what), self._rounding(uses, depth, rounded_to)), dtypes=False))

    def _rounding(self, uses: Arithmetic | None, depth: int, dtype: torch.dtype | None) -> Rounding:
        return Rounding(self.precision if uses else Float32Precision(), uses, depth, dtype)


def is_on(tensor: Tensor, device: torch.device) -> bool:
    return tensor.device.type == device.type and (tensor.device.index or 0) == (device.index or 0)


def _judge(seen: Tensors, policy: Policy, *, dtypes: bool) -> Wrong | None:
    if not (seen or policy.expected):
        raise OwnFault("there is nothing to compare")
    return judge(seen, policy, dtypes=dtypes)


def _reference_results(reference: Callable[..., Any], inputs: Any, tanh_gelu: bool, precise: bool) -> Tensors:
    def run() -> Tensors:
        copies = _copies(inputs, CPU, precise=precise)
        with TanhGelu() if tanh_gelu else nullcontext():  # type: ignore[no-untyped-call]
            return _fetch(_in_float64(reference, copies) if precise else reference(*copies))

    try:
        return on_cpu(run)
    except Exception as error:
        raise OwnFault(f"the CPU reference failed: {one_line(error)}") from error


def _in_float64(reference: Callable[..., Any], inputs: Any) -> Any:
    with plain_attention():
        return reference(*inputs)


def _may_fuse_an_encoder(inputs: Any) -> bool:
    layers = (layer for one in tree_leaves(inputs) if isinstance(one, torch.nn.Module) for layer in one.modules())
    return any(isinstance(layer, torch.nn.TransformerEncoderLayer) and not layer.training for layer in layers)


def _copies(inputs: Any, device: torch.device, *, precise: bool = False) -> Any:
    def copied(value: Any) -> Any:
        if isinstance(value, torch.nn.Module):
            module = copy.deepcopy(value).to(device)
            return module.double() if precise else module
        if isinstance(value, Tensor):
            tensor = value.detach().clone()
            return (widen(tensor) if precise else tensor).to(device).requires_grad_(value.requires_grad)
        return value

    return tree_map(copied, inputs)


def _tensors(value: Any, what: str = "the result") -> dict[str, Tensor]:
    """By name. A None, such as a gradient that was never computed, shows as a missing name."""
    found = {}
    for path, leaf in tree_flatten_with_path(value)[0]:
        name = what + keystr(path)
        if isinstance(leaf, Tensor):
            found[name] = leaf
        elif isinstance(leaf, Mapping | list | tuple):  # a subclass that pytree does not know
            found |= _tensors(dict(leaf) if isinstance(leaf, Mapping) else list(leaf), name)
        elif leaf is not None:
            raise OwnFault(f"{name} is a {type(leaf).__name__}; the oracle compares tensors")
    return found


def _fetch(value: Any, what: str = "the result") -> Tensors:
    fetched = {name: tensor.detach().cpu() for name, tensor in _tensors(value, what).items()}
    tick()
    return fetched
