"""`torchvet.select_device`."""

from __future__ import annotations

import os
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchvet.errors import TorchvetError
from torchvet.results.vocabulary import MODES, PRECISIONS
from torchvet.selection import inventory
from torchvet.selection.eligibility import Job
from torchvet.selection.select import CPU, Choice, decide

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Selection:
    device: torch.device
    # Such as "cuda" or "dml:1".
    backend: str
    reason: str
    # What `get_backend` takes: an adapter from a file does not answer to its name.
    _spec: str = field(default="cpu", repr=False, compare=False)


def select_device(
    backend: str = "auto",
    model: Any = None,
    batch: Any = None,
    rules: str | os.PathLike[str] | None = None,
    *,
    mode: str = "training",
    precision: str = "float32",
    measure: bool = False,
) -> Selection:
    """Choose a device, load its backend, and say why. docs/selection.md has the details.

    `backend` is "auto", "gpu" or a backend's name. With a `model` and a `batch`, the rules are applied to the size
    of that job, or with `measure` the job itself is timed. `rules` is a file; by default, the one that
    `torchvet run` saved. Raises `BackendUnavailable` if a named backend or a GPU is not to be had.
    """
    for name, value, known in (("mode", mode, MODES), ("precision", precision, PRECISIONS)):
        if value not in known:
            raise TorchvetError(f"{name} must be {' or '.join(map(repr, known))}, not {value!r}")
    request, job, trial = str(backend), Job(mode, precision), None
    if model is None and (measure or batch is not None):
        raise TorchvetError(f"{'measuring' if measure else 'a batch'} needs a model")
    if model is not None and request.strip().lower() in ("auto", "gpu"):
        from torchvet.selection.job_size import sized

        job, trial = sized(job, model, batch, measure=measure)
    path = None if rules is None else Path(rules).expanduser()
    choice = decide(request, job, path, trial)
    try:
        device, is_as_probed = _open(choice.device)
    except TorchvetError:
        is_as_probed = False
    if not is_as_probed:
        inventory.forget()
        choice, device = _load_or_fall_back(decide(request, job, path, trial), request)
    for warning in choice.warnings:
        warnings.warn(warning, stacklevel=2)
    return Selection(device, choice.device.label, choice.reason, choice.device.spec)


def _load_or_fall_back(choice: Choice, request: str) -> tuple[Choice, torch.device]:
    try:
        return choice, _open(choice.device)[0]
    except TorchvetError as error:
        if request.strip().lower() != "auto":
            raise
        reason = f"The CPU, since {choice.device.label} works in a new process but not in this one: {error}."
        return Choice(CPU, reason, [*choice.warnings, reason]), _open(CPU)[0]


def _open(chosen: inventory.Device) -> tuple[torch.device, bool]:
    """The device, and whether it is still the one that was probed."""
    if chosen.source == "cpu":
        import torch

        return torch.device("cpu"), True
    from torchvet.backend.loader import device_name, get_backend

    backend = get_backend(chosen.spec)
    try:
        name, driver = device_name(backend, backend.index) or backend.name, str(backend.driver_version() or "")
    except Exception:  # then the probe could not read them either
        return backend.device(backend.index), True
    return backend.device(backend.index), (name, driver) == (chosen.name, chosen.versions.get("driver", ""))
