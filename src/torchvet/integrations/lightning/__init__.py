"""Any adapter in Lightning: `Trainer(**trainer_kwargs("dml"))` and `Fabric(**fabric_kwargs("dml"))`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from torchvet.integrations.devices import Named

__all__ = ["fabric_kwargs", "trainer_kwargs"]


def trainer_kwargs(
    backend: Named = "auto",
    precision: str | int | None = "32-true",
    devices: int | str | Sequence[Any] | None = None,
    *,
    ddp: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Load the backend, and return the arguments that put a `Trainer` of this process on it.

    `devices` is a count, a list of indices, or groups from `torchvet.device_groups`; several mean DDP, and `ddp`
    holds options for `DDPStrategy`. Raises `TorchvetError` for what the backend lacks.
    """
    from torchvet.integrations.lightning.registry import register

    return register("trainer", backend, precision, devices, ddp)


def fabric_kwargs(
    backend: Named = "auto",
    precision: str | int | None = "32-true",
    devices: int | str | Sequence[Any] | None = None,
    *,
    ddp: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """As `trainer_kwargs`, for `Fabric`."""
    from torchvet.integrations.lightning.registry import register

    return register("fabric", backend, precision, devices, ddp)
