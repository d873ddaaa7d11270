"""The connection to a running Ray cluster, and the resources that stand for backends. torchvet never starts one."""

from __future__ import annotations

import logging
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from torchvet.backend.registry import Spec
from torchvet.errors import TorchvetError, one_line
from torchvet.extras import framework

# What Ray finds by itself. It has one name for the GPUs of all vendors.
_DETECTED = {
    "cpu": ("CPU",),
    "lazy": ("CPU",),
    "cuda": ("GPU",),
    "xpu": ("GPU",),
    "mps": ("GPU",),
    "npu": ("NPU",),
    "mlu": ("MLU",),
    "hpu": ("HPU",),
    "xla": ("TPU", "neuron_cores"),
}
_PATIENCE = 10.0
_CLIENT_PORT = 10001


class Node(NamedTuple):
    id: str
    # For the terminal. Results name no host.
    name: str
    resources: Mapping[str, float]


class Claim(NamedTuple):
    """A node's word that it has a backend."""

    node: Node
    resource: str
    # What must be held to use the devices: Ray shows a worker only the accelerators that it holds.
    held: Mapping[str, float]

    @property
    def devices(self) -> int:
        return max(1, int(self.node.resources[self.resource]))


def custom_resource(spec: Spec) -> str:
    """A file goes by its stem, since only running it would tell the adapter's name."""
    return PurePath(spec.source).stem if spec.is_file else spec.source


def claims(spec: Spec, nodes: Sequence[Node]) -> list[Claim]:
    """If any node declares the backend's own name, only those that do count."""
    custom = custom_resource(spec)
    detected = _DETECTED.get(custom, ())
    names = (custom,) if any(node.resources.get(custom) for node in nodes) else detected
    found = []
    for node in nodes:
        if resource := next((name for name in names if node.resources.get(name)), None):
            held = {name: node.resources[name] for name in (resource, *detected) if node.resources.get(name)}
            found.append(Claim(node, resource, {name: count for name, count in held.items() if name != "CPU"}))
    return found


def why_unclaimed(spec: Spec) -> str:
    custom = custom_resource(spec)
    names = " or ".join(map(repr, (custom, *_DETECTED.get(custom, ()))))
    start = f"""start one with: ray start --resources '{{"{custom}": 1}}' ..."""
    hint = " (Ray finds Intel GPUs by itself only where the package dpctl is installed)" * (custom == "xpu")
    return f"no node declares the resource {names}{hint}; {start}"


def as_options(resources: Mapping[str, float]) -> dict[str, Any]:
    """For a task or an actor."""
    others = {name: count for name, count in resources.items() if name not in ("CPU", "GPU")}
    return {"num_cpus": resources.get("CPU", 0), "num_gpus": resources.get("GPU", 0), "resources": others}


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Gives the `ray` module."""
    if address != "auto":
        _require_listener(address)
    ray = framework("ray", "ray")
    try:
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        raise TorchvetError(f"cannot join the Ray cluster at {address}: {one_line(error)}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def living_nodes(ray: Any) -> list[Node]:
    nodes = [
        Node(one["NodeID"], f"{one['NodeManagerHostname']} ({one['NodeManagerAddress']})", one["Resources"])
        for one in ray.nodes()
        if one["Alive"]
    ]
    return sorted(nodes, key=lambda node: (node.name, node.id))


def _require_listener(address: str) -> None:
    """Ray would take some words for an order to start a cluster, and would try a dead address for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port or (_CLIENT_PORT if parts.scheme else None)
    except ValueError:
        host = port = None
    if not (host and port) or parts.scheme not in ("", "ray"):
        raise TorchvetError(f"{address!r} is not the address of a Ray cluster; give auto, HOST:PORT or ray://HOST:PORT")
    try:
        socket.create_connection((host, port), _PATIENCE).close()
    except OSError as error:
        raise TorchvetError(f"no Ray cluster answers at {address}: {error.strerror or error}") from error
