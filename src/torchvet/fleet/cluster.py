"""The connection to a running Ray cluster. torchvet never starts one."""

from __future__ import annotations

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from torchvet.errors import TorchvetError, one_line
from torchvet.extras import framework
from torchvet.fleet.resources import Node

_PATIENCE = 10.0
_CLIENT_PORT = 10001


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
