"""Which of Ray's resources stands for a backend."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from torchvet.contract.registry import Spec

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
