"""The parent's handle on one backend's checks: it starts workers, and replaces them when they die."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

from torchvet.contract.registry import Spec
from torchvet.errors import BackendUnavailable, TorchvetError
from torchvet.hosting.host import FatalTrial, Host, explain, with_output
from torchvet.operators.catalogue import Entry, entries_of
from torchvet.plugin.messages import Check, Verdict
from torchvet.plugin.targets import Targets
from torchvet.results import tiers
from torchvet.results.operators import case_of
from torchvet.results.records import BackendRecord
from torchvet.results.vocabulary import DEFECTS, WENT_WRONG
from torchvet.supervisor.child import Child, Died
from torchvet.supervisor.limits import Limits

# After this many deaths in a row the backend must show that it can still pass something.
MOST_DEATHS = 8
_SELECTION_TIERS = ("inference", "training", "mixed-precision")


def check_seed(check: Check, run_seed: int) -> int:
    """A check's inputs do not depend on which checks ran before it. The forms of an operator share theirs."""
    case = case_of(check.id)
    return zlib.crc32(f"{run_seed}:{case.label if case else check.id}".encode()) >> 1


class Runner(Protocol):
    """Whatever runs one backend's checks, here or elsewhere."""

    spec: Spec
    record: BackendRecord

    def entries(self) -> list[Entry]: ...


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
        self.seed = seed
        self._echo = echo
        self._request = {
            "limits": asdict(limits),
            "root": str(root),
            "own_paths": targets.own_paths,
            "uses_suite": targets.uses_suite,
        }
        self._child: Child | None = None
        # Whether the worker has run any check, and whether it has imported OpInfo.
        self._is_used = self._has_opinfo = False
        self._memory_at_start = 0
        self._deaths = 0
        self.last_passed: Check | None = None
        self._examination_helps = True
        self._gave_up = ""
        self._settled_tiers: set[str] = set()
        # The second attempt at the last check, if a tier called for one.
        self._reproduction: Verdict | None = None
        try:
            self._start()
        except BackendUnavailable:
            pass
        except CannotCollect as error:
            self.problems = [str(error)]
        self.record = self._host.record

    def entries(self) -> list[Entry]:
        """Those of OpInfo. If they cannot be read there are none, and one more of `problems`."""
        try:
            return entries_of(self.record.versions["torch"], self._read_opinfo)
        except CannotCollect as error:
            self.problems.append(str(error))
            return []

    def run(self, check: Check) -> Verdict:
        if self._deaths >= MOST_DEATHS:
            self._consider_giving_up()
        self._reproduction = None
        verdict = self._attempt(check)
        if verdict.outcome in ("crash", "timeout") and (self._child is None or verdict.reproducer):
            self._deaths += 1
        elif verdict.outcome in ("pass", "fail"):
            self._deaths = 0
        if verdict.outcome == "pass":
            self.last_passed = check
        elif verdict.outcome in DEFECTS:
            verdict.reproduced = self._reproduce(check)
        return verdict

    def attempts(self, check: Check, first: Verdict, reruns: int) -> list[Verdict]:
        """`first`, and reruns in fresh workers until one differs from it."""
        verdicts = [first]
        while len(verdicts) <= reruns and verdicts[-1].outcome == first.outcome:
            again, self._reproduction = self._reproduction or self._attempt_afresh(check), None
            if again.outcome == "notrun":
                break
            verdicts.append(again)
        defects = [verdict for verdict in verdicts if verdict.outcome in DEFECTS]
        for verdict in defects if len(verdicts) > 1 else ():
            verdict.reproduced = len(defects) > 1
        return verdicts

    def _attempt_afresh(self, check: Check) -> Verdict:
        self.kill()
        return self._attempt(check)

    def _reproduce(self, check: Check) -> bool | None:
        """One defect that shows again in a fresh worker settles a tier; selection acts on no other."""
        blocked = {tier for tier in _SELECTION_TIERS if check.id in tiers.members(tier)} - self._settled_tiers
        if not blocked:
            return None
        self._reproduction = self._attempt_afresh(check)
        if again := self._reproduction.outcome in DEFECTS:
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
        self._is_used = self._has_opinfo = False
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

    def _read_opinfo(self) -> list[list[Any]]:
        if (child := self._worker()) is None:
            raise CannotCollect(self._gave_up)
        child.send({"read_opinfo": True}, cold=True)
        try:
            answer = child.receive()
        except Died as death:
            self._child = None
            raise CannotCollect(f"{death.outcome} while importing OpInfo: {explain(death)}") from death
        self._has_opinfo, self._memory_at_start = True, child.memory
        self._take_output(child)
        if "error" in answer:
            raise CannotCollect(answer["error"])
        return list(answer["entries"])

    def _worker_for(self, check: Check) -> Child | None:
        """OpInfo gets a worker of its own: importing it changes torch's settings, and some backends announce
        each fallback only once in a process."""
        needs_opinfo = case_of(check.id) is not None
        if needs_opinfo != self._has_opinfo and (self._is_used or self._has_opinfo):
            self.close()
        child = self._worker()
        if child and needs_opinfo and not self._has_opinfo:
            try:
                self._read_opinfo()
            except CannotCollect as error:
                self.kill()
                self._gave_up = str(error)
        self._is_used = True
        return self._child

    def _attempt(self, check: Check, died_at: int | None = None) -> Verdict:
        child = self._worker_for(check)
        if child is None:
            return Verdict("notrun", self._gave_up)
        began = time.monotonic()
        child.send({"run": check.id, "seed": check_seed(check, self.seed), "died_at": died_at})
        try:
            verdict = Verdict(**self._host.receive(child))
        except FatalTrial:
            self._child = None
            return self._attempt(check, died_at)
        except Died as death:
            self._child = None
            verdict = Verdict(death.outcome, explain(death), time.monotonic() - began)
            return verdict if died_at is not None else self._with_script(check, verdict, child.breadcrumb)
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

    def _with_script(self, check: Check, death: Verdict, breadcrumb: int | str | None) -> Verdict:
        """An operator's check leaves the number of each trial, or while shrinking the script itself."""
        if isinstance(breadcrumb, str):
            death.reproducer = breadcrumb
        elif breadcrumb is not None:
            on_cpu = self._attempt(check, died_at=breadcrumb)
            death.reproducer = on_cpu.reproducer
            if on_cpu.outcome in ("crash", "timeout"):
                death.outcome, death.message = "error", f"the CPU reference died: {on_cpu.message}"
        return death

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
