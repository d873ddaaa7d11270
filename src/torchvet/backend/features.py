"""Trying a feature once before relying on it. A name in a vendor's module may be a stub, or may end the process."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

from torchvet.backend.capabilities import RngState
from torchvet.errors import is_refusal

if TYPE_CHECKING:
    import torch

# The trials that ended an earlier worker, as a JSON list. Processes that a worker starts inherit it.
FATAL_VARIABLE = "TORCHVET_FATAL_TRIALS"

Result = Literal["works", "absent", "broken"]
Listener = Callable[[str | None], object]

_results: dict[tuple[object, str], Result] = {}
_listeners: list[Listener] = []


def result(name: str, trial: Callable[[], object], owner: object = None) -> Result:
    """Run the trial once for its owner. A feature is absent if the trial returns False, or is refused."""
    if (owner, name) not in _results:
        _results[owner, name] = "broken" if name in fatal() else _run(name, trial)
    return _results[owner, name]


def fatal() -> list[str]:
    """The trials that ended an earlier worker, hung it, or left its device unable to compute."""
    return list(json.loads(os.environ.get(FATAL_VARIABLE, "[]")))


def first_suspect() -> str | None:
    """The first trial that raised in this process."""
    return next((name for (_, name), found in _results.items() if found == "broken" and name not in fatal()), None)


@contextmanager
def announced_to(listener: Listener) -> Iterator[None]:
    """Inside, the listener gets a trial's name before it and None after it, so a parent knows which was fatal."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


@contextmanager
def announcing(name: str) -> Iterator[None]:
    for listener in _listeners:
        listener(name)
    try:
        yield
    finally:
        for listener in _listeners:
            listener(None)


def _run(name: str, trial: Callable[[], object]) -> Result:
    with announcing(name):
        try:
            return "absent" if trial() is False else "works"
        except Exception as error:
            return "absent" if is_refusal(error) else "broken"


def record_an_event(create: Callable[[], Any]) -> bool:
    event = create()
    event.record()
    event.synchronize()
    return bool(event.query())


def autocasts(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether any kind of product is lowered. If only some are, the checks report it."""
    import torch

    square = torch.ones(2, 2).to(device)
    with torch.autocast(device.type, dtype):
        return any(multiply(square, square).dtype == dtype for multiply in (torch.mm, torch.nn.functional.linear))


def unscale(create_scaler: Callable[[], Any], device: torch.device) -> None:
    import torch

    scaler, weight = create_scaler(), torch.ones(2).to(device)
    weight.grad = scaler.scale(weight)
    # A real optimizer would import torch's compiler, which takes seconds.
    scaler.unscale_(SimpleNamespace(param_groups=[{"params": [weight]}]))


def has_a_state(generator: RngState, device: torch.device) -> bool:
    """torch wants the two functions of every backend, so some give stubs that take no device or return nothing."""
    try:
        state = generator.get(device)
    except TypeError:
        return False
    return not (state is None or (isinstance(state, list | tuple) and not state))


def has_fused_optimizers(device: torch.device) -> bool:
    import torch

    key = torch._C._dispatch_key_for_device(device.type)
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key("aten::_fused_adamw_", key))
