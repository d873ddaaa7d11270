"""On the driver: reserve the nodes that have the backends, and learn their devices."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torchvet
from torchvet.backend.registry import ALL, Spec, parse_spec, registered
from torchvet.errors import TorchvetError, clipped
from torchvet.fleet.cluster import Claim, Node, as_options, claims, custom_resource, living_nodes, why_unclaimed
from torchvet.fleet.files import UserFiles
from torchvet.fleet.node_actor import NodeActor, RunConfig
from torchvet.results.machine import digest
from torchvet.results.paths import from_home
from torchvet.results.records import BackendRecord
from torchvet.results.text import printable
from torchvet.results.vocabulary import Outcome
from torchvet.runner.messages import Check, Verdict
from torchvet.runner.scheduler import NodeLost
from torchvet.testing.operators.catalogue import Entry
from torchvet.worker.discovery import Found
from torchvet.worker.limits import Limits

_MOST_CALLS = 256
_SECONDS_TO_LEAVE = 30
_NOT_FOR_TAKING = ("memory", "object_store_memory", "node:", "accelerator_type:")


@dataclass(eq=False)
class Device:
    """One device of the fleet, or the lack of one. To the scheduler it is a lane."""

    record: BackendRecord
    # As the user named it, and as the node knows it.
    named: Spec
    spec: Spec
    node: Node | None = None
    # Calls a method of the node's actor, and returns its answer.
    call: Any = None

    @property
    def node_id(self) -> str | None:
        return self.node.id if self.node else None

    @property
    def place(self) -> str:
        return f"{self.record.backend} on {self.node.name}" if self.node else self.record.backend

    def checks(self) -> tuple[list[Check], list[str]]:
        return self.call("checks", self.spec)  # type: ignore[no-any-return]

    def entries(self) -> tuple[list[Entry], list[str]]:
        return self.call("entries", self.spec)  # type: ignore[no-any-return]

    def run(self, check: Check, workers: int, reruns: int, rerun_on: Collection[Outcome]) -> list[Verdict]:
        return list(self.call("run", self.spec, check, workers, reruns, rerun_on))

    def close(self) -> None:
        with suppress(NodeLost):
            if self.call:
                self.call("close", self.spec)


class Fleet:
    def __init__(self, ray: Any, say: Callable[[str], None]) -> None:
        self.ray, self.say = ray, say
        self.devices: list[Device] = []
        self._actors: dict[str, Any] = {}

    def get(self, reference: Any, timeout: float | None = None) -> Any:
        """An actor's answer. Raises `NodeLost`, or the `TorchvetError` that the actor did."""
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

    def survey(self, names: Sequence[str], files: UserFiles, config: RunConfig, *, whole_nodes: bool) -> None:
        nodes = living_nodes(self.ray)
        named = list(dict.fromkeys(parse_spec(name) for name in names if name.strip().lower() != ALL))
        others = [Spec(name) for name in registered()] if any(name.strip().lower() == ALL for name in names) else []
        wanted = [(spec, claim) for spec in dict.fromkeys([*named, *others]) for claim in claims(spec, nodes)]
        self.devices += [_lacking(spec, None, why_unclaimed(spec)) for spec in named if not claims(spec, nodes)]
        shipped = {spec: replace(spec, source=files.add(spec.source)) for spec in named if spec.is_file}
        problems = self._reserve([claim for _, claim in wanted], config, whole_nodes)
        for spec in dict.fromkeys(spec for spec, _ in wanted):  # one backend at a time, since two may share a device
            asked = {
                claim.node.id: actor.find.remote(shipped.get(spec, spec), claim.devices, spec not in named)
                for one, claim in wanted
                if one == spec and (actor := self._actors.get(claim.node.id))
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
        leaving = [actor.leave.remote() for actor in self._actors.values()]
        with suppress(Exception):
            self.ray.wait(leaving, num_returns=len(leaving), timeout=_SECONDS_TO_LEAVE)
        while self._actors:
            self.ray.kill(self._actors.popitem()[1])

    def _call(self, actor: Any, method: str, *arguments: Any) -> Any:
        return self.get(getattr(actor, method).remote(*arguments))

    def _reserve(self, wanted: Sequence[Claim], config: RunConfig, whole_nodes: bool) -> dict[str, str]:
        """Put an actor on each node, and return why any could not be had."""
        affinity = self.ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        nodes, versions = {claim.node.id: claim.node for claim in wanted}, {}
        for node in nodes.values():
            # A CPU is held so that no benchmark, which takes them all, starts beside these checks.
            held = _everything(node) if whole_nodes else {"CPU": min(1, node.resources.get("CPU", 0))}
            held |= {name: count for claim in wanted if claim.node is node for name, count in claim.held.items()}
            options = {**as_options(held), "scheduling_strategy": affinity(node.id, soft=False)}
            self._actors[node.id] = self.ray.remote(**options, max_concurrency=_MOST_CALLS)(NodeActor).remote()
            versions[node.id] = self._actors[node.id].version.remote()
        deadline = time.monotonic() + Limits.of(config.timeout, config.startup_timeout).startup_timeout
        if versions and (late := self.ray.wait(list(versions.values()), num_returns=len(versions), timeout=10)[1]):
            busy = ", ".join(nodes[key].name for key, reference in versions.items() if reference in late)
            self.say(f"Waiting for {busy} ...")
        problems = {}
        for key, reference in versions.items():
            try:
                if (version := self.get(reference, max(0.1, deadline - time.monotonic()))) != torchvet.__version__:
                    raise NodeLost(f"it has torchvet {version}, and the driver {torchvet.__version__}")
                self.get(self._actors[key].settle.remote(config))
            except NodeLost as loss:
                problems[key] = str(loss)
                self.ray.kill(self._actors.pop(key))
        return problems

    def _admit(self, spec: Spec, claim: Claim, found: Found, *, is_named: bool) -> None:
        record = found.record
        if not is_named and (
            record.simulated or (record.state == "absent" and claim.resource != custom_resource(spec))
        ):
            return  # the node's GPU is another vendor's
        if spec.is_file:
            record.adapter_file = from_home(Path(spec.source).resolve())
        for other in self.devices:
            if other.record.adapter == record.adapter and other.named.source != spec.source:
                raise TorchvetError(f"{other.named} and {spec} are both named {record.adapter!r}")
        # It may be named twice, or its machine may run two nodes.
        if all(other.record.device != record.device for other in self.devices):
            self.devices.append(
                Device(record, spec, found.spec, claim.node, partial(self._call, self._actors[claim.node.id]))
            )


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
