"""The parent's handle on one backend's checks: it starts workers, and replaces them when they die."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

from torchvet.contract.registry import Spec
from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.hosting.host import Host, explain, with_output
from torchvet.plugin.messages import Check, Verdict
from torchvet.plugin.targets import Targets
from torchvet.results import tiers
from torchvet.results.vocabulary import DEFECTS, WENT_WRONG
from torchvet.supervisor.child import Child, Died
from torchvet.supervisor.limits import Limits

# After this many deaths in a row the backend must show that it can still pass something.
MOST_DEATHS = 8
_SELECTION_TIERS = ("inference", "training", "mixed-precision")


def check_seed(check: Check, run_seed: int) -> int:
    """A check's inputs do not depend on which checks ran before it."""
    return zlib.crc32(f"{run_seed}:{check.id}".encode()) >> 1


class CannotCollect(Exception):
    """The backend is there, but no list of checks came back."""


class SupervisedRunner:
    def __init__(
        self,
        spec: Spec,
        limits: Limits,
        targets: Targets,
        root: Path,
        seed: int,
        echo: Callable[[str], None] | None,
    ) -> None:
        self.spec = spec
        self.checks: list[Check] = []
        # Why no checks, or not all, could be collected.
        self.problems: list[str] = []
        self._host = Host(spec, limits)
        self._seed = seed
        self._echo = echo
        self._request = {
            "limits": asdict(limits),
            "root": str(root),
            "own_paths": targets.own_paths,
            "uses_suite": targets.uses_suite,
        }
        self._child: Child | None = None
        self._memory_at_start = 0
        self._deaths = 0
        self.last_passed: Check | None = None
        self._examination_helps = True
        self._gave_up = ""
        self._settled_tiers: set[str] = set()
        try:
            self._start()
        except BackendUnavailable:
            pass
        except CannotCollect as error:
            self.problems = [str(error)]
        self.record = self._host.record

    def run(self, check: Check) -> Verdict:
        if self._deaths >= MOST_DEATHS:
            self._consider_giving_up()
        verdict = self._attempt(check)
        if verdict.outcome in ("crash", "timeout") and self._child is None:
            self._deaths += 1
        elif verdict.outcome in ("pass", "fail"):
            self._deaths = 0
        if verdict.outcome == "pass":
            self.last_passed = check
        elif verdict.outcome in DEFECTS:
            verdict.reproduced = self._reproduce(check)
        return verdict

    def _reproduce(self, check: Check) -> bool | None:
        """One defect that shows again in a fresh worker settles a tier; selection acts on no other."""
        blocked = {tier for tier in _SELECTION_TIERS if check.id in tiers.members(tier)} - self._settled_tiers
        if not blocked:
            return None
        self.kill()
        if again := self._attempt(check).outcome in DEFECTS:
            self._settled_tiers |= blocked
        return again

    def close(self) -> None:
        child, self._child = self._child, None
        if child:
            child.close()

    def kill(self) -> None:
        child, self._child = self._child, None
        if child:
            child.kill()

    def _start(self) -> None:
        self._child = self._host.start("torchvet.plugin.worker:serve", **self._request)
        try:
            collected = self._child.receive()
        except Died as death:
            self._child = None
            raise CannotCollect(f"{death.outcome} while collecting: {explain(death)}") from death
        if not self.checks:
            self.checks = [Check(*fields) for fields in collected["checks"]]
            self.problems = collected["errors"]
        self._memory_at_start = self._child.memory
        self._take_output(self._child)

    def _worker(self) -> Child | None:
        if self._child is None and not self._gave_up and self._restart():
            time.sleep(1)  # a driver may still be recovering from the last crash
            self._gave_up = self._restart()
        return self._child

    def _restart(self) -> str:
        """Returns what went wrong, if anything did."""
        try:
            self._start()
        except (TorchvetError, CannotCollect) as error:
            return f"no new worker could be started: {error}"
        if self._host.record.device != self.record.device:  # when a GPU drops out, another takes its index
            self.kill()
            return f"{self.record.device_name} is gone, and {self._host.record.device_name} has taken its place"
        return ""

    def _attempt(self, check: Check) -> Verdict:
        child = self._worker()
        if child is None:
            return Verdict("notrun", self._gave_up)
        began = time.monotonic()
        child.send({"run": check.id, "seed": check_seed(check, self._seed)})
        try:
            verdict = Verdict(**child.receive())
        except Died as death:
            self._child = None
            return Verdict(death.outcome, explain(death), time.monotonic() - began)
        output = self._take_output(child)
        if verdict.outcome in WENT_WRONG:
            verdict.message = with_output(verdict.message, output)
        # What earlier checks left behind must not push a later one over the cap.
        bloated = child.memory > (self._memory_at_start + self._host.limits.max_memory) / 2
        if verdict.poisoned or bloated:
            self.kill()
        elif verdict.outcome in WENT_WRONG and self._examination_helps and not self._is_sound():
            self.kill()
            # A backend that fails this even when fresh would get a new worker after every failure.
            self._examination_helps = self._is_sound()
        return verdict

    def _is_sound(self) -> bool:
        child = self._worker()
        if child is None:
            return False
        child.send({"examine": True})
        try:
            return bool(child.receive()["sound"])
        except Died:
            self._child = None
            return False

    def _consider_giving_up(self) -> None:
        self._deaths = 0
        if self.last_passed is None or self._attempt(self.last_passed).outcome != "pass":
            self.kill()
            self._gave_up = f"the backend died on {MOST_DEATHS} checks in a row"

    def _take_output(self, child: Child) -> str:
        output = child.take_output()
        if output and self._echo:
            self._echo(output)
        return output
