"""Sending work to a Ray worker that has a backend, from a driver that has none."""

from __future__ import annotations

from typing import Any

from torchvet.backend.registry import parse_spec
from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.extras import framework
from torchvet.fleet.cluster import as_options, claims, living_nodes, why_unclaimed

__all__ = ["remote_options"]


def remote_options(backend: str, devices: int = 1) -> dict[str, Any]:
    """The options for `ray.remote` that put a function on a node with so many of this backend's devices.

    Nothing is loaded here: whether the backend works, and in which precision, is for the function to find out.
    """
    spec = parse_spec(backend)
    if not isinstance(devices, int) or devices < 1:
        raise TorchvetError(f"devices must be a whole number from 1 up, not {devices!r}")
    ray = framework("ray", "ray")
    if not ray.is_initialized():
        raise TorchvetError("call ray.init first: the options depend on what the cluster's nodes declare")
    found = claims(spec, living_nodes(ray))
    if not found:
        raise BackendUnavailable(f"{backend} is unavailable: {why_unclaimed(spec)}")
    largest = max(found, key=lambda claim: claim.devices)
    if largest.devices < devices:  # Ray would wait for such a node for good
        raise BackendUnavailable(f"no node has {devices} of {backend}; the most is {largest.devices}")
    held = {"CPU": min(1, largest.node.resources.get("CPU", 0))}
    held |= {name: min(devices, largest.node.resources[name]) for name in (largest.resource, *largest.held)}
    # A backend cannot be unloaded, so the process ends with the call.
    return {**as_options(held), "max_calls": 1}
