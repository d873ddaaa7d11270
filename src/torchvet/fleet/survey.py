"""On the driver: reserve the nodes that have the backends, and learn their devices."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torchvet
from torchvet.contract.registry import ALL, Spec, parse_spec, registered
from torchvet.errors import TorchvetError, clipped
from torchvet.fleet.cluster import living_nodes
from torchvet.fleet.resources import Claim, Node, as_options, claims, custom_resource, why_unclaimed
from torchvet.fleet.shipping import Parcel
from torchvet.fleet.station import Orders, Station
from torchvet.hosting.discovery import Found
from torchvet.results.identity import digest
from torchvet.results.records import BackendRecord
from torchvet.results.text import from_home, printable
from torchvet.supervisor.limits import Limits

_MOST_CALLS = 256
_SECONDS_TO_LEAVE = 30
_NOT_FOR_TAKING = ("memory", "object_store_memory", "node:", "accelerator_type:")


class NodeLost(Exception):
    """A node, or torchvet's actor on it, no longer answers."""


@dataclass(eq=False)
class Device:
    """One device of the fleet, or the lack of one."""

    record: BackendRecord
    # As the user named it, and as the node knows it.
    named: Spec
    spec: Spec
    node: Node | None = None
    station: Any = None

    @property
    def place(self) -> str:
        return f"{self.record.backend} on {self.node.name}" if self.node else self.record.backend


class Fleet:
    def __init__(self, ray: Any, say: Callable[[str], None]) -> None:
        self.ray, self.say = ray, say
        self.devices: list[Device] = []
        self._stations: dict[str, Any] = {}

    def get(self, reference: Any, timeout: float | None = None) -> Any:
        """A station's answer. Raises `NodeLost`, or the `TorchvetError` that the station did."""
        errors = self.ray.exceptions
        try:
            return self.ray.get(reference, timeout=timeout)
        except errors.GetTimeoutError:
            raise NodeLost("its resources did not come free in time") from None
        except errors.RayTaskError as error:
            if isinstance(error.cause, TorchvetError):
                raise TorchvetError(str(error.cause)) from None
            raise NodeLost(f"torchvet failed there: {_last_line(error.cause or error)}") from error
        except errors.RayError as error:
            raise NodeLost(_last_line(error)) from error

    def survey(self, names: Sequence[str], parcel: Parcel, orders: Orders, *, whole_nodes: bool) -> None:
        nodes = living_nodes(self.ray)
        named = list(dict.fromkeys(parse_spec(name) for name in names if name.strip().lower() != ALL))
        others = [Spec(name) for name in registered()] if any(name.strip().lower() == ALL for name in names) else []
        wanted = [(spec, claim) for spec in dict.fromkeys([*named, *others]) for claim in claims(spec, nodes)]
        self.devices += [_lacking(spec, None, why_unclaimed(spec)) for spec in named if not claims(spec, nodes)]
        shipped = {spec: replace(spec, source=parcel.add(spec.source)) for spec in named if spec.is_file}
        problems = self._reserve([claim for _, claim in wanted], orders, whole_nodes)
        for spec in dict.fromkeys(spec for spec, _ in wanted):  # one backend at a time, since two may share a device
            asked = {
                claim.node.id: station.find.remote(shipped.get(spec, spec), claim.devices, spec not in named)
                for one, claim in wanted
                if one == spec and (station := self._stations.get(claim.node.id))
            }
            for claim in (claim for one, claim in wanted if one == spec):
                try:
                    if claim.node.id in problems:
                        raise NodeLost(problems[claim.node.id])
                    for found in self.get(asked[claim.node.id]):
                        self._admit(spec, claim, found, is_named=spec in named)
                except NodeLost as loss:
                    self.devices.append(_lacking(spec, claim.node, f"a node that has it cannot be used: {loss}"))
        if not self.devices:
            raise TorchvetError("no node of the cluster has a usable backend")
        for device in self.devices:
            if device.node:
                self.say(printable(f"{device.place}: {device.record.device_name or 'unavailable'}"))

    def release(self) -> None:
        leaving = [station.leave.remote() for station in self._stations.values()]
        with suppress(Exception):
            self.ray.wait(leaving, num_returns=len(leaving), timeout=_SECONDS_TO_LEAVE)
        while self._stations:
            self.ray.kill(self._stations.popitem()[1])

    def _reserve(self, wanted: Sequence[Claim], orders: Orders, whole_nodes: bool) -> dict[str, str]:
        """Put a station on each node, and return why any could not be had."""
        affinity = self.ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        nodes, versions = {claim.node.id: claim.node for claim in wanted}, {}
        for node in nodes.values():
            # A CPU is held so that no benchmark, which takes them all, starts beside these checks.
            held = _everything(node) if whole_nodes else {"CPU": min(1, node.resources.get("CPU", 0))}
            held |= {name: count for claim in wanted if claim.node is node for name, count in claim.held.items()}
            options = {**as_options(held), "scheduling_strategy": affinity(node.id, soft=False)}
            self._stations[node.id] = self.ray.remote(**options, max_concurrency=_MOST_CALLS)(Station).remote()
            versions[node.id] = self._stations[node.id].version.remote()
        deadline = time.monotonic() + Limits.of(orders.timeout, orders.startup_timeout).startup_timeout
        if versions and (late := self.ray.wait(list(versions.values()), num_returns=len(versions), timeout=10)[1]):
            busy = ", ".join(nodes[key].name for key, reference in versions.items() if reference in late)
            self.say(f"Waiting for {busy} ...")
        problems = {}
        for key, reference in versions.items():
            try:
                if (version := self.get(reference, max(0.1, deadline - time.monotonic()))) != torchvet.__version__:
                    raise NodeLost(f"it has torchvet {version}, and the driver {torchvet.__version__}")
                self.get(self._stations[key].settle.remote(orders))
            except NodeLost as loss:
                problems[key] = str(loss)
                self.ray.kill(self._stations.pop(key))
        return problems

    def _admit(self, spec: Spec, claim: Claim, found: Found, *, is_named: bool) -> None:
        record = found.record
        if not is_named and (record.simulated or not (record.available or claim.resource == custom_resource(spec))):
            if found.is_broken:  # otherwise the node's GPU is another vendor's
                self.say(f"Warning: {record.backend} on {claim.node.name} is broken: {record.reason.splitlines()[0]}")
            return
        if spec.is_file:
            record.adapter_file = from_home(Path(spec.source).resolve())
        for other in self.devices:
            if other.record.adapter == record.adapter and other.named.source != spec.source:
                raise TorchvetError(f"{other.named} and {spec} are both named {record.adapter!r}")
        # It may be named twice, or its machine may run two nodes.
        if all(other.record.device != record.device for other in self.devices):
            self.devices.append(Device(record, spec, found.spec, claim.node, self._stations[claim.node.id]))


@contextmanager
def reserved(ray: Any, say: Callable[[str], None]) -> Iterator[Fleet]:
    fleet = Fleet(ray, say)
    try:
        yield fleet
    finally:
        fleet.release()


def _everything(node: Node) -> dict[str, float]:
    return {name: count for name, count in node.resources.items() if not name.startswith(_NOT_FOR_TAKING)}


def _lacking(spec: Spec, node: Node | None, reason: str) -> Device:
    label = spec.label(custom_resource(spec))
    record = BackendRecord(backend=label, available=False, reason=reason, device=digest(label, node and node.id))
    return Device(record, spec, spec, node)


def _last_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return printable(clipped(lines[-1])) if lines else type(error).__name__
