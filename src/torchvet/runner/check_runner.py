"""Running checks in one worker: when a check needs a new process, and when a defect is confirmed."""

from __future__ import annotations

import time
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from torchvet.analysis import tiers
from torchvet.analysis.assessment import USES
from torchvet.backend.registry import Spec
from torchvet.errors import BackendUnavailable
from torchvet.results.cases import RECORDED, case_of
from torchvet.results.records import BackendRecord
from torchvet.results.vocabulary import DEFECTS, WENT_WRONG, Outcome
from torchvet.runner.deaths import after_death
from torchvet.runner.messages import (
    Check,
    CheckHealth,
    Explain,
    ListChecks,
    ListEntries,
    RunCheck,
    Verdict,
)
from torchvet.runner.targets import Targets
from torchvet.testing.operators.catalogue import Entry, entries_of
from torchvet.worker.limits import Limits
from torchvet.worker.supervisor import Died
from torchvet.worker.worker import Worker, WorkerLost, explain, with_output

# After this many deaths in a row the backend must show that it can still pass something.
MOST_DEATHS = 8


def check_seed(check: Check, run_seed: int) -> int:
    """A check's inputs do not depend on which checks ran before it.

    The forms of an operator share theirs, and so do the models, whose common calls then run once.
    """
    case = case_of(check.id)
    name = case.label if case else RECORDED if check.id.startswith(RECORDED) else check.id
    return zlib.crc32(f"{run_seed}:{name}".encode()) >> 1


class CannotCollect(Exception):
    """The backend is there, but no list came back."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C came while a verdict was being confirmed. That verdict is still to be recorded."""

    def __init__(self, verdicts: list[Verdict]) -> None:
        self.verdicts = verdicts


class CheckRunner:
    """A lane on this machine. With `known`, it works only on that very device."""

    node_id = None

    def __init__(
        self,
        spec: Spec,
        limits: Limits,
        targets: Targets,
        root: Path,
        seed: int,
        echo: Callable[[str], None] | None = None,
        known: BackendRecord | None = None,
    ) -> None:
        request = {"root": str(root), "own_paths": targets.own_paths, "uses_suite": targets.uses_suite}
        self.worker = Worker(spec, limits, "torchvet.plugin.worker_main:serve", **request)
        self.worker.record = known or self.worker.record
        self.seed, self._limits, self._echo = seed, limits, echo
        self.last_passed: Check | None = None
        # Whether the causes of a failure are looked for.
        self.explains = True
        # The child that has run a check, and the one that has imported OpInfo.
        self._used: object = None
        self._with_opinfo: object = None
        self._workers, self._deaths = 1, 0
        self._health_check_helps = True
        self._settled_tiers: set[str] = set()

    @property
    def record(self) -> BackendRecord:
        return self.worker.record

    @property
    def place(self) -> str:
        return f"A worker of {self.record.backend}"

    def checks(self) -> tuple[list[Check], list[str]]:
        """The checks, and what kept any from being collected."""
        try:
            listing = self.worker.ask(ListChecks())
        except BackendUnavailable:
            return [], []
        except Died as death:
            return [], [f"{death.outcome} while collecting: {explain(death)}"]
        except WorkerLost as loss:
            return [], [str(loss)]
        self._take_output()
        return [Check(*fields) for fields in listing.rows], listing.errors

    def entries(self) -> tuple[list[Entry], list[str]]:
        """OpInfo's entries, and what kept them from being read."""
        try:
            return entries_of(self.worker.record.versions["torch"], self._read_opinfo), []
        except CannotCollect as error:
            return [], [str(error)]

    def run(self, check: Check, workers: int = 1, reruns: int = 0, rerun_on: Collection[Outcome] = ()) -> list[Verdict]:
        """Each attempt. After an outcome in `rerun_on`, it is tried in new workers until one differs."""
        self._workers, self.worker.limits = workers, self._limits.shared_by(workers)
        if self._deaths >= MOST_DEATHS:
            self._consider_giving_up()
        first = self._attempt(check, explains=self.explains)
        if first.outcome == "notrun" and self.worker.was_wrong:  # another worker must not pass it in silence
            first.outcome, self.worker.was_wrong = "fail", False
        verdicts = [first]
        if first.outcome in ("crash", "timeout") and (self.worker.child is None or first.reproducer):
            self._deaths += 1
        elif first.outcome in ("pass", "fail"):
            self._deaths = 0
        self.last_passed = check if first.outcome == "pass" else self.last_passed
        # One defect that shows again settles a tier. Selection acts on no other.
        blocked = {tier for tier in USES if first.outcome in DEFECTS and check.id in tiers.members(tier)}
        reruns = reruns if first.outcome in rerun_on else 0
        while (
            len(verdicts) <= max(reruns, bool(blocked - self._settled_tiers)) and verdicts[-1].outcome == first.outcome
        ):
            try:
                again = self.worker.confirm(lambda: self._attempt(check))
            except KeyboardInterrupt:
                raise Interrupted([first]) from None
            if again.outcome == "notrun":  # a defect that takes the device down needs no further proof
                first.reproduced = first.outcome in DEFECTS or None
                break
            verdicts.append(again)
        for again in verdicts[1:]:
            again.symptoms = first.symptoms if again.fingerprints == first.fingerprints else again.symptoms
        defects = [verdict for verdict in verdicts if verdict.outcome in DEFECTS]
        for verdict in defects if len(verdicts) > 1 else ():
            verdict.reproduced = len(defects) > 1
        self._settled_tiers |= blocked if first.reproduced else set()
        return verdicts if reruns else [first]

    def close(self) -> None:
        self.worker.close()

    def _read_opinfo(self) -> list[list[Any]]:
        try:
            listing = self.worker.ask(ListEntries(), cold=True)
        except WorkerLost as loss:
            raise CannotCollect(str(loss)) from loss
        except Died as death:
            raise CannotCollect(f"{death.outcome} while importing OpInfo: {explain(death)}") from death
        self._with_opinfo = child = self.worker.running()
        self.worker.memory_at_start = child.memory
        self._take_output()
        if listing.errors:
            raise CannotCollect(listing.errors[0])
        return listing.rows

    def _prepare_for(self, check: Check) -> None:
        """OpInfo gets a process of its own: importing it changes torch's settings, and some backends announce
        each fallback only once in a process."""
        needs_opinfo, child = case_of(check.id) is not None, self.worker.child
        if child and needs_opinfo != (child is self._with_opinfo) and child in (self._used, self._with_opinfo):
            self.worker.close()
        if needs_opinfo and self.worker.running() is not self._with_opinfo:
            try:
                self._read_opinfo()
            except CannotCollect as error:
                self.give_up(str(error))

    def _attempt(self, check: Check, *, explains: bool = False) -> Verdict:
        verdict, death = self._ask(check, explains=explains)
        return after_death(partial(self._ask, check), check.id, verdict, death, explains=explains) if death else verdict

    def _ask(self, check: Check, *, explains: bool = False, **order: Any) -> tuple[Verdict, Died | None]:
        try:
            self._prepare_for(check)
            self._used = child = self.worker.running()
            child.limits, began = self.worker.limits, time.monotonic()
            verdict = self.worker.ask(RunCheck(check.id, check_seed(check, self.seed), self._workers, order))
        except WorkerLost as loss:
            return Verdict("notrun", str(loss)), None
        except Died as death:
            return Verdict(death.outcome, explain(death), time.monotonic() - began), death
        return self._afterwards(verdict, explains=explains), None

    def _afterwards(self, verdict: Verdict, *, explains: bool) -> Verdict:
        self._used = child = self.worker.running()  # it is another if trying a feature ended the first
        output = self._take_output()
        if verdict.outcome in WENT_WRONG:
            verdict.message = with_output(verdict.message, output)
        if explains and verdict.symptoms and not verdict.poisoned and not self._explain(verdict):
            return verdict
        # What earlier checks left behind must not push a later one over the cap.
        if verdict.poisoned or child.memory > (self.worker.memory_at_start + child.limits.max_memory) / 2:
            self.worker.kill()
        elif (verdict.outcome in WENT_WRONG or verdict.symptoms) and self._health_check_helps and not self._is_sound():
            # A backend that fails this even when fresh would get a new worker after every failure.
            self._health_check_helps = self.worker.confirm(self._is_sound)
        return verdict

    def _explain(self, verdict: Verdict) -> bool:
        """Returns whether the worker lived through it."""
        child = self.worker.child
        try:
            symptoms = self.worker.ask(Explain()).symptoms
        except (Died, WorkerLost):
            return False
        except KeyboardInterrupt:
            raise Interrupted([verdict]) from None
        if self.worker.child is child:  # or else trying a feature ended it, and the new one knows nothing
            verdict.symptoms = symptoms
            self._take_output()
        return self.worker.child is child

    def _is_sound(self) -> bool:
        with suppress(Died, WorkerLost):
            return self.worker.ask(CheckHealth()).is_sound
        return False

    def _consider_giving_up(self) -> None:
        self._deaths = 0
        if self.last_passed is None or self._attempt(self.last_passed).outcome != "pass":
            self.give_up(f"the backend died on {MOST_DEATHS} checks in a row")

    def give_up(self, reason: str) -> None:
        self.worker.lost = reason  # first, or a thread that is waiting for the worker would start another
        self.worker.kill()

    def _take_output(self) -> str:
        output = self.worker.running().take_output()
        if output and self._echo:
            self._echo(output)
        return output
