"""On a node: the actor that stands where the parent of a local run does. It supervises, and imports no torch."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

import torchvet
from torchvet.backend.registry import Spec
from torchvet.bench.measurement import BenchRunner
from torchvet.bench.plan import Ladder, Plan
from torchvet.bench.run import checked_ladders
from torchvet.fleet.files import unpack
from torchvet.results.machine import machine_id, system_name
from torchvet.results.privacy import nameless, nameless_paths, nameless_symptom
from torchvet.results.records import BenchRecord
from torchvet.results.text import map_text
from torchvet.results.vocabulary import Outcome
from torchvet.runner.check_runner import CheckRunner
from torchvet.runner.messages import Check, Verdict
from torchvet.runner.targets import Targets
from torchvet.testing.operators.catalogue import Entry
from torchvet.worker.discovery import Found, discover
from torchvet.worker.limits import Limits


@dataclass(frozen=True)
class RunConfig:
    """What holds for a whole run."""

    timeout: float | None
    startup_timeout: float | None
    max_memory: str | None
    files: dict[str, bytes]
    own_checks: Sequence[str] = ()
    uses_suite: bool = True
    seed: int = 0


class NodeActor:
    """What it returns is free of this node's user and host names, which the driver does not know."""

    def version(self) -> str:
        return torchvet.__version__

    def settle(self, config: RunConfig) -> None:
        self._config = config
        self._limits = Limits.of(config.timeout, config.startup_timeout, config.max_memory)
        self._runners: dict[Spec, CheckRunner] = {}
        self._benches: Iterator[BenchRecord] = iter(())
        self._found: dict[Spec, Found] = {}
        self._folder = tempfile.TemporaryDirectory(prefix="torchvet-", ignore_cleanup_errors=True)
        unpack(config.files, Path(self._folder.name))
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
            one.record.reason, one.record.loading = nameless(one.record.reason), nameless_paths(one.record.loading)
            self._found[one.spec] = one
        return found

    # Checks

    def checks(self, spec: Spec) -> tuple[list[Check], list[str]]:
        checks, problems = self._runner(spec).checks()
        return checks, list(map(nameless, problems))

    def entries(self, spec: Spec) -> tuple[list[Entry], list[str]]:
        entries, problems = self._runner(spec).entries()
        return entries, list(map(nameless, problems))

    def close(self, spec: Spec) -> None:
        if spec in self._runners:
            self._runners[spec].close()

    def run(self, spec: Spec, check: Check, workers: int, reruns: int, rerun_on: Collection[Outcome]) -> list[Verdict]:
        verdicts = self._runner(spec).run(check, workers, reruns, rerun_on)
        return [
            replace(
                one,
                message=nameless(one.message),
                measured=map_text(one.measured, nameless),
                reproducer=nameless_paths(one.reproducer),
                symptoms=list(map(nameless_symptom, one.symptoms)),
                fingerprints=list(map(nameless, one.fingerprints)),
            )
            for one in verdicts
        ]

    def _runner(self, spec: Spec) -> CheckRunner:
        if spec not in self._runners:
            targets, known = Targets(self._config.own_checks), self._found[spec].record
            targets.uses_suite = self._config.uses_suite
            self._runners[spec] = CheckRunner(spec, self._limits, targets, Path.cwd(), self._config.seed, known=known)
        return self._runners[spec]

    # Benchmarks

    def ladders(self, plan: Plan) -> list[Ladder]:
        return checked_ladders(plan, self._limits)

    def start_bench(self, spec: Spec, ladders: Sequence[Ladder], plan: Plan) -> None:
        self._benches = BenchRunner(spec, self._limits, self._found[spec].record).measure(ladders, plan)

    def next_bench(self) -> BenchRecord | None:
        record = next(self._benches, None)
        return record and record.model_copy(update={"message": nameless(record.message)})
