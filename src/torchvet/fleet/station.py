"""On a node: the actor that stands where the parent of a local run does. It supervises, and imports no torch."""

from __future__ import annotations

import os
import sys
import tempfile
import threading
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

import torchvet
from torchvet.bench.inspection import checked_ladders
from torchvet.bench.measuring import measure
from torchvet.bench.plan import Ladder, Plan
from torchvet.contract.registry import Spec
from torchvet.fleet.shipping import unpack
from torchvet.hosting.discovery import Found, discover
from torchvet.hosting.host import Host
from torchvet.operators.catalogue import Entry
from torchvet.plugin.messages import Check, Verdict
from torchvet.plugin.runner import SupervisedRunner
from torchvet.plugin.targets import Targets
from torchvet.results.identity import machine_id, system_name
from torchvet.results.operators import case_of
from torchvet.results.privacy import nameless, nameless_paths
from torchvet.results.records import BenchRecord
from torchvet.results.text import map_text
from torchvet.results.vocabulary import Outcome
from torchvet.supervisor.limits import Limits


@dataclass(frozen=True)
class Orders:
    """What holds for a whole run."""

    timeout: float | None
    startup_timeout: float | None
    max_memory: str | None
    files: dict[str, bytes]
    own_checks: Sequence[str] = ()
    uses_suite: bool = True
    seed: int = 0


class Station:
    """What it returns is free of this node's user and host names, which the driver does not know."""

    def version(self) -> str:
        return torchvet.__version__

    def settle(self, orders: Orders) -> None:
        self._orders = orders
        self._limits = Limits.of(orders.timeout, orders.startup_timeout, orders.max_memory)
        self._runners: dict[Spec, SupervisedRunner] = {}
        self._benches: Iterator[BenchRecord] = iter(())
        self._found: dict[Spec, Found] = {}
        self._lock = threading.Lock()
        self._folder = tempfile.TemporaryDirectory(prefix="torchvet-", ignore_cleanup_errors=True)
        unpack(orders.files, Path(self._folder.name))
        os.chdir(self._folder.name)
        sys.path.insert(0, self._folder.name)
        # Ray sets this for its workers. The bench would take it for the user's choice, and slow the CPU down.
        if "OMP_NUM_THREADS" not in psutil.Process().environ():
            os.environ.pop("OMP_NUM_THREADS", None)

    def leave(self) -> None:
        for runner in self._runners.values():
            runner.close()
        os.chdir(tempfile.gettempdir())
        self._folder.cleanup()

    def find(self, spec: Spec, most: int, real_only: bool) -> list[Found]:
        """At most so many devices, the default one first."""
        found = discover(self._limits, [spec], real_only=real_only, lenient=True)
        found = sorted(found, key=lambda one: not one.is_default)[:most]
        for one in found:
            one.record.machine, one.record.os = machine_id(), system_name()
            one.record.reason = nameless(one.record.reason)
            self._found[one.spec] = one
        return found

    # Checks

    def collect(self, spec: Spec) -> tuple[list[Check], list[str]]:
        """The checks, and what kept any from being collected."""
        runner = self._runner(spec, alone=True)
        return runner.checks, [nameless(problem) for problem in (*runner.problems, self._change(runner)) if problem]

    def entries(self, spec: Spec) -> tuple[list[Entry], list[str]]:
        runner = self._runner(spec, alone=True)
        known = len(runner.problems)
        return runner.entries(), [nameless(problem) for problem in runner.problems[known:]]

    def run(self, spec: Spec, check: Check, alone: bool, reruns: int, rerun_on: Collection[Outcome]) -> list[Verdict]:
        """Each attempt. With `alone`, no other worker is left on the node."""
        runner = self._runner(spec, alone=alone)
        if change := self._change(runner):
            return [Verdict("notrun", nameless(change))]
        if not case_of(check.id) and all(check.id != known.id for known in runner.checks):
            return [Verdict("notrun", nameless("\n".join(["it was not collected on this node", *runner.problems])))]
        first = runner.run(check)
        verdicts = runner.attempts(check, first, reruns) if first.outcome in rerun_on else [first]
        return [
            replace(
                one,
                message=nameless(one.message),
                measured=map_text(one.measured, nameless),
                reproducer=nameless_paths(one.reproducer),
            )
            for one in verdicts
        ]

    def _runner(self, spec: Spec, *, alone: bool) -> SupervisedRunner:
        with self._lock:
            for other, runner in list(self._runners.items()):
                if other != spec and (alone or other.source != spec.source):  # two backends may drive one device
                    runner.close()
        if spec not in self._runners:
            orders, limits = self._orders, self._limits
            if not orders.max_memory:  # a backend's workers run side by side
                workers = sum(other.source == spec.source for other in self._found)
                limits = replace(limits, max_memory=limits.max_memory // workers)
            targets = Targets(orders.own_checks)
            targets.uses_suite = orders.uses_suite
            self._runners[spec] = SupervisedRunner(spec, limits, targets, Path.cwd(), orders.seed, echo=None)
        return self._runners[spec]

    def _change(self, runner: SupervisedRunner) -> str:
        """What has become of the device since it was found, if anything."""
        if not runner.record.available:
            return f"the device has become unavailable: {runner.record.reason}"
        is_same = runner.record.device == self._found[runner.spec].record.device
        return "" if is_same else f"the device is gone, and {runner.record.device_name} has taken its place"

    # Benchmarks

    def ladders(self, plan: Plan) -> list[Ladder]:
        return checked_ladders(plan, self._limits)

    def start_bench(self, spec: Spec, ladders: Sequence[Ladder], plan: Plan) -> None:
        host = Host(spec, self._limits)
        host.record = self._found[spec].record
        self._benches = measure(host, ladders, plan, lambda rung, process: None)

    def next_bench(self) -> BenchRecord | None:
        record = next(self._benches, None)
        return record and record.model_copy(update={"message": nameless(record.message)})
